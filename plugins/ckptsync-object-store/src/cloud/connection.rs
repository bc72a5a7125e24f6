//! An open connection to a server, from which each read takes all that has arrived.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper_util::client::legacy::connect::{self, Connected};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// TLS yields one record of at most 16 KiB for each read, and hyper passes every read on to another
/// task. Waking that task costs more than decrypting the record, so records are gathered here.
pub(super) struct Connection {
    socket: Box<dyn Socket>,
    /// Whether the other end is a proxy, to which a request must give its whole URL.
    is_to_proxy: bool,
    /// An error that came after some bytes, which had to be returned first.
    error: Option<io::Error>,
}

impl Connection {
    pub(super) fn new(socket: Box<dyn Socket>, is_to_proxy: bool) -> Self {
        Self {
            socket,
            is_to_proxy,
            error: None,
        }
    }
}

impl connect::Connection for Connection {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_to_proxy)
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some(error) = self.error.take() {
            return Poll::Ready(Err(error));
        }
        let room = buffer.remaining();
        loop {
            let before = buffer.remaining();
            match Pin::new(&mut self.socket).poll_read(context, buffer) {
                Poll::Ready(Ok(())) if (1..before).contains(&buffer.remaining()) => continue,
                outcome if before == room => return outcome,
                Poll::Ready(outcome) => self.error = outcome.err(),
                Poll::Pending => {}
            }
            return Poll::Ready(Ok(()));
        }
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(context, slices)
    }

    /// Without this, hyper would copy every body into a buffer of its own.
    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex, join, sink};

    use super::*;

    fn reading(reader: impl AsyncRead + Send + Unpin + 'static) -> Connection {
        Connection::new(Box::new(join(reader, sink())), false)
    }

    /// Fails once, and then seems to have ended well.
    struct Reset(bool);

    impl AsyncRead for Reset {
        fn poll_read(
            mut self: Pin<&mut Self>,
            _: &mut Context<'_>,
            _: &mut ReadBuf<'_>,
        ) -> Poll<io::Result<()>> {
            Poll::Ready(match std::mem::replace(&mut self.0, true) {
                false => Err(io::ErrorKind::ConnectionReset.into()),
                true => Ok(()),
            })
        }
    }

    #[tokio::test]
    async fn a_read_gathers_what_has_arrived_and_waits_for_no_more() {
        let (mut server, client) = duplex(64);
        let mut connection = reading(b"ab".chain(&b"cd"[..]).chain(client));
        let mut buffer = [0; 8];
        assert_eq!(connection.read(&mut buffer[..3]).await.unwrap(), 3);
        server.write_all(b"ef").await.unwrap();
        assert_eq!(connection.read(&mut buffer[3..]).await.unwrap(), 3);
        assert_eq!(&buffer[..6], b"abcdef");
        assert!(connection.read(&mut buffer).now_or_never().is_none());
        drop(server);
        assert_eq!(connection.read(&mut buffer).await.unwrap(), 0);
    }

    #[tokio::test]
    async fn an_error_comes_after_the_bytes_before_it() {
        let (mut connection, mut buffer) = (reading(b"ab".chain(Reset(false))), [0; 8]);
        assert_eq!(connection.read(&mut buffer).await.unwrap(), 2);
        let error = connection.read(&mut buffer).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
    }
}
