//! A proxy that counts the HTTP requests and the bytes that it passes to and from a loopback server.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

/// A proxy that runs until the program ends.
pub struct CountingProxy {
    port: u16,
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Counts {
    mirrored: AtomicU64,
    others: AtomicU64,
    uploaded: AtomicU64,
    downloaded: AtomicU64,
}

impl CountingProxy {
    pub fn start(server_port: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a port");
        let port = listener.local_addr().expect("a bound socket").port();
        let counts = Arc::new(Counts::default());
        let shared = Arc::clone(&counts);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let counts = Arc::clone(&shared);
                thread::spawn(move || relay(&client, server_port, &counts));
            }
        });
        Self { port, counts }
    }

    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// The requests so far that wrote to a store's `files/`.
    pub fn mirrored(&self) -> u64 {
        self.counts.mirrored.load(Ordering::Relaxed)
    }

    /// All other requests so far.
    pub fn other_requests(&self) -> u64 {
        self.counts.others.load(Ordering::Relaxed)
    }

    /// The bytes of all requests so far, with their headers.
    pub fn uploaded(&self) -> u64 {
        self.counts.uploaded.load(Ordering::Relaxed)
    }

    /// The bytes of all responses so far, with their headers.
    pub fn downloaded(&self) -> u64 {
        self.counts.downloaded.load(Ordering::Relaxed)
    }
}

fn relay(client: &TcpStream, server_port: u16, counts: &Counts) -> io::Result<()> {
    let server = &TcpStream::connect((Ipv4Addr::LOCALHOST, server_port))?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = forward_responses(server, client, counts);
            client.shutdown(Shutdown::Write)
        });
        let _ = forward_requests(client, server, counts);
        server.shutdown(Shutdown::Write)
    })
}

fn forward_responses(
    mut server: &TcpStream,
    mut client: &TcpStream,
    counts: &Counts,
) -> io::Result<()> {
    let mut buffer = vec![0; 256 << 10];
    while let length @ 1.. = server.read(&mut buffer)? {
        // Count first, so that the count is complete by the time the client exits.
        counts
            .downloaded
            .fetch_add(length as u64, Ordering::Relaxed);
        client.write_all(&buffer[..length])?;
    }
    Ok(())
}

/// S3 requires a `Content-Length` with every body, so that header shows where a request ends.
fn forward_requests(client: &TcpStream, mut server: &TcpStream, counts: &Counts) -> io::Result<()> {
    let mut client = BufReader::new(client);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if client.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }
        let request = head.lines().next().unwrap_or_default();
        let is_mirrored = request.starts_with("PUT ") && request.contains("/files/");
        let mut headers = head.lines().filter_map(|line| line.split_once(':'));
        let length = headers
            .find(|(name, _)| name.eq_ignore_ascii_case("content-length"))
            .map_or(0, |(_, value)| value.trim().parse().expect("a length"));

        server.write_all(head.as_bytes())?;
        let body = io::copy(&mut client.by_ref().take(length), &mut server)?;
        for (count, more) in [
            (&counts.others, (!is_mirrored).into()),
            (&counts.mirrored, is_mirrored.into()),
            (&counts.uploaded, head.len() as u64 + body),
        ] {
            count.fetch_add(more, Ordering::Relaxed);
        }
    }
}
