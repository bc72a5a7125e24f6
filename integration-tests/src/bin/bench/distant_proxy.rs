//! A proxy that makes a loopback server behave as a distant S3 does.
//!
//! It shares the CPUs with the tools that are measured, so it must be cheap even in a debug build.
//! The kernel splices the bytes from socket to socket, and they never enter this program.

use std::fmt;
use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

const DELAY: Duration = Duration::from_millis(50);
const BYTES_PER_SECOND: f64 = 80e6;
/// How much lost time a connection may make up for, so that late wake-ups do not lower its rate.
const SLACK: Duration = Duration::from_millis(5);
const PIECE: usize = 256 << 10;
/// `100 Continue` is not delayed, because the client is still making the same request.
const INTERIM_ANSWER: &[u8; 12] = b"HTTP/1.1 100";

/// A proxy that runs until the program ends.
pub struct DistantProxy {
    port: u16,
}

impl DistantProxy {
    pub fn start(server_port: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a port");
        let port = listener.local_addr().expect("a bound socket").port();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                thread::spawn(move || relay(&client, server_port));
            }
        });
        Self { port }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }
}

impl fmt::Display for DistantProxy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rate = BYTES_PER_SECOND / 1e6;
        write!(
            formatter,
            "{DELAY:?} added to each request and {rate} MB/s for each connection"
        )
    }
}

fn relay(client: &TcpStream, server_port: u16) -> io::Result<()> {
    let server = &TcpStream::connect((Ipv4Addr::LOCALHOST, server_port))?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    // Clients do not pipeline, so the first bytes that the server sends after a request begin its
    // response.
    let asked = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| forward(client, server, |_| asked.store(true, Ordering::SeqCst)));
        forward(server, client, |start| {
            if start != INTERIM_ANSWER && asked.swap(false, Ordering::SeqCst) {
                sleep(DELAY);
            }
        });
    });
    Ok(())
}

/// Copies `from` to `to` at the limited rate, and calls `before` with the first bytes of each piece.
fn forward(from: &TcpStream, to: &TcpStream, before: impl Fn(&[u8])) {
    let copy = || -> io::Result<()> {
        let ((pipe_reader, pipe_writer), mut due) = (io::pipe()?, Instant::now());
        let mut start = [0; INTERIM_ANSWER.len()];
        while let seen @ 1.. = from.peek(&mut start)? {
            before(&start[..seen]);
            let mut length = splice(from, &pipe_writer, PIECE)?;
            let now = Instant::now();
            due = due.max(now - SLACK) + Duration::from_secs_f64(length as f64 / BYTES_PER_SECOND);
            sleep(due.saturating_duration_since(now));
            while length > 0 {
                length -= splice(&pipe_reader, to, length)?;
            }
        }
        Ok(())
    };
    let _ = copy();
    let _ = to.shutdown(Shutdown::Write);
}

#[allow(unsafe_code)]
fn splice(from: &impl AsRawFd, to: &impl AsRawFd, most: usize) -> io::Result<usize> {
    let (from, to) = (from.as_raw_fd(), to.as_raw_fd());
    // SAFETY: both descriptors are borrowed, so they are open, and no pointer is passed.
    let moved = unsafe { libc::splice(from, null_mut(), to, null_mut(), most, 0) };
    usize::try_from(moved).map_err(|_| io::Error::last_os_error())
}
