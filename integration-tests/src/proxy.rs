//! A bad network between a client and a loopback server.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

/// A TCP proxy that passes everything on until it is told to stall, throttle or reset.
pub struct Proxy {
    address: SocketAddr,
    shared: Arc<Shared>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    reset: Notify,
}

#[derive(Default)]
struct State {
    stalled: bool,
    stall_at: Option<u64>,
    denies_deletes: bool,
    bytes_per_second: Option<u64>,
    busy_until: Option<Instant>,
    uploaded: u64,
    downloaded: u64,
    connections: u64,
}

#[derive(Clone, Copy)]
enum Direction {
    Up,
    Down,
}

impl Proxy {
    /// Starts a proxy to a port on 127.0.0.1.
    pub fn start(server_port: u16) -> Self {
        Self::start_at(Ipv4Addr::LOCALHOST, server_port)
    }

    /// Starts a proxy that listens at `address`, for clients in other network namespaces.
    pub fn start_at(address: Ipv4Addr, server_port: u16) -> Self {
        let socket = TcpSocket::new_v4().expect("a socket");
        // The kernel would grow this buffer to many megabytes, and the client would count all of
        // them as sent.
        socket
            .set_recv_buffer_size(256 << 10)
            .expect("an open socket");
        socket.bind((address, 0).into()).expect("a port");
        let address = socket.local_addr().expect("a bound socket");
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .expect("a runtime");
        let listener = {
            let _context = runtime.enter();
            socket.listen(1024).expect("a bound socket")
        };
        let shared = Arc::new(Shared::default());
        let (stop, stopped) = oneshot::channel();
        let serving = Arc::clone(&shared).serve(listener, server_port);
        let thread = thread::spawn(move || {
            runtime.block_on(async {
                tokio::spawn(serving);
                let _ = stopped.await;
            });
        });
        Self {
            address,
            shared,
            running: Some((stop, thread)),
        }
    }

    /// Its port.
    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// `http://ADDRESS:PORT`.
    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Keeps accepting connections, but forwards nothing until [`Proxy::heal`].
    pub fn stall(&self) {
        self.shared.state().stalled = true;
    }

    /// Stalls after this many more bytes. Use it to stop a transfer halfway.
    pub fn stall_after(&self, bytes: u64) {
        let mut state = self.shared.state();
        state.stall_at = Some(state.uploaded + state.downloaded + bytes);
    }

    /// Whether it is stalled.
    pub fn is_stalled(&self) -> bool {
        self.shared.state().stalled
    }

    /// Limits the combined rate of all connections, in both directions.
    pub fn throttle(&self, bytes_per_second: u64) {
        self.shared.state().bytes_per_second = Some(bytes_per_second);
    }

    /// Makes an S3 server answer every later delete request with 403, by breaking its signature.
    pub fn deny_s3_deletes(&self) {
        self.shared.state().denies_deletes = true;
    }

    /// Ends any stall and any throttling.
    pub fn heal(&self) {
        let mut state = self.shared.state();
        (state.stalled, state.stall_at, state.bytes_per_second) = (false, None, None);
    }

    /// Resets every open connection, towards both client and server. New ones still work.
    pub fn reset_connections(&self) {
        self.shared.reset.notify_waiters();
    }

    /// The bytes passed to the server so far.
    pub fn uploaded(&self) -> u64 {
        self.shared.state().uploaded
    }

    /// The bytes passed to clients so far.
    pub fn downloaded(&self) -> u64 {
        self.shared.state().downloaded
    }

    /// The connections accepted so far.
    pub fn connections(&self) -> u64 {
        self.shared.state().connections
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state
            .lock()
            .expect("nothing panics while it holds the lock")
    }

    async fn serve(self: Arc<Self>, listener: TcpListener, server_port: u16) {
        loop {
            if let Ok((client, _)) = listener.accept().await {
                self.state().connections += 1;
                tokio::spawn(Arc::clone(&self).relay(client, server_port));
            }
        }
    }

    async fn relay(self: Arc<Self>, mut client: TcpStream, server_port: u16) -> io::Result<()> {
        let reset = self.reset.notified();
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        let both_ways = async {
            tokio::try_join!(
                self.forward(from_client, to_server, Direction::Up),
                self.forward(from_server, to_client, Direction::Down),
            )
        };
        let closed_cleanly = tokio::select! {
            biased;
            () = reset => false,
            result = both_ways => result.is_ok(),
        };
        if !closed_cleanly {
            // Closing without lingering sends RST.
            client.set_zero_linger()?;
            server.set_zero_linger()?;
        }
        Ok(())
    }

    async fn forward(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        direction: Direction,
    ) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        loop {
            // Small pieces keep a throttled link flowing evenly for every connection.
            let rate = self.state().bytes_per_second;
            let piece = rate.map_or(buffer.len(), |rate| {
                (rate as usize / 50).clamp(1, buffer.len())
            });
            let len = from.read(&mut buffer[..piece]).await?;
            if len == 0 {
                return to.shutdown().await;
            }
            self.wait_to_send(len as u64, direction).await;
            if self.state().denies_deletes {
                break_signature_of_delete(&mut buffer[..len]);
            }
            to.write_all(&buffer[..len]).await?;
        }
    }

    /// Waits until the link lets `len` bytes through, and counts them.
    async fn wait_to_send(&self, len: u64, direction: Direction) {
        while self.state().stalled {
            sleep(Duration::from_millis(10)).await;
        }
        let send_at = self.state().count_bytes(len, direction);
        if let Some(send_at) = send_at {
            sleep_until(send_at).await;
        }
    }
}

/// Does nothing unless `bytes` start with the headers of a signed S3 request that deletes.
fn break_signature_of_delete(bytes: &mut [u8]) {
    const FIELD: &str = "Signature=";
    let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let request = text.lines().next().unwrap_or_default();
    let deletes = request.starts_with("DELETE ")
        || request.starts_with("POST ") && request.contains("?delete");
    if deletes && let Some(start) = text.find(FIELD) {
        let signature = bytes[start + FIELD.len()..].iter_mut().take(64);
        signature.for_each(|digit| *digit = b'0');
    }
}

impl State {
    /// Counts `len` bytes. If the link is throttled, returns the time at which to forward them.
    fn count_bytes(&mut self, len: u64, direction: Direction) -> Option<Instant> {
        match direction {
            Direction::Up => self.uploaded += len,
            Direction::Down => self.downloaded += len,
        }
        let passed = self.uploaded + self.downloaded;
        self.stalled |= self.stall_at.take_if(|limit| passed >= *limit).is_some();
        let takes = Duration::from_secs_f64(len as f64 / self.bytes_per_second? as f64);
        let now = Instant::now();
        self.busy_until = Some(self.busy_until.map_or(now, |busy| busy.max(now)) + takes);
        self.busy_until
    }
}
