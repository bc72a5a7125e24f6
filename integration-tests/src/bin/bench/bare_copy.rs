//! The floor for a transfer: files are read, sent over TCP and written, with no HTTP and no hash.
//!
//! The client is a child process, so that it is measured as the tools are. The server is a thread
//! of the benchmark. Nearly all the work is the kernel's, so a debug build is no slower.

use std::env;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::thread::{self, available_parallelism};

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::comparison::RoundTrip;
use crate::distant_proxy::DistantProxy;
use crate::measure::{Sample, sample, warm_memory};
use crate::workload::Checkpoint;

const PIECE: u64 = 8 << 20;
/// This is small enough to stay in the processor's cache between a read and its write.
const BUFFER: usize = 256 << 10;
/// As many as the peers get, since the distant proxy limits the rate of each.
const DISTANT_CONNECTIONS: usize = 16;

#[derive(Clone, Copy)]
pub enum Route {
    Loopback,
    Distant,
}

#[derive(Clone, Copy, ValueEnum)]
enum Role {
    Send,
    Receive,
}

/// The hidden options that make the benchmark run as the client, in its working folder.
#[derive(Args)]
pub struct ClientOptions {
    #[arg(long, hide = true)]
    bare_copy_role: Option<Role>,
    #[arg(long, hide = true)]
    bare_copy_port: Option<u16>,
    #[arg(long, hide = true)]
    bare_copy_connections: Option<usize>,
}

pub struct Client {
    role: Role,
    port: u16,
    connections: usize,
}

/// A range of a file. On the socket, its bytes follow this header and the header's length.
#[derive(Deserialize, Serialize)]
struct Piece {
    path: PathBuf,
    offset: u64,
    length: u64,
}

/// Copies the checkpoint to a server and back, `count` times.
pub fn rounds(checkpoint: &Checkpoint, route: Route, count: u32) -> Vec<RoundTrip> {
    let round_trip = |round| {
        let [server, restorer] = [(); 2].map(|()| checkpoint.medium.machine());
        let (stored, restored) = (server.path(""), restorer.path(""));
        warm_memory(checkpoint.bytes);
        let save = copy(Role::Send, &checkpoint.folder(), &stored, route);
        warm_memory(checkpoint.bytes);
        let restore = copy(Role::Receive, &restored, &stored, route);
        checkpoint.assert_restored(&restored, "the bare copy");
        eprintln!("round {round}, bare copy: saved in {save}, restored in {restore}");
        RoundTrip {
            save,
            restore,
            stored_bytes: 0,
        }
    };
    (1..=count).map(round_trip).collect()
}

/// Measures a client that has `role`, against a server that has the other one.
fn copy(role: Role, client_folder: &Path, server_folder: &Path, route: Route) -> Sample {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a port");
    let port = listener.local_addr().expect("a bound socket").port();
    let (port, connections) = match route {
        Route::Loopback => (port, available_parallelism().map_or(1, usize::from)),
        Route::Distant => (DistantProxy::start(port).port(), DISTANT_CONNECTIONS),
    };
    let (client_role, server_role) = match role {
        Role::Send => ("send", Role::Receive),
        Role::Receive => ("receive", Role::Send),
    };
    let folder = server_folder.to_owned();
    let server = thread::spawn(move || {
        let sockets = listener.incoming().take(connections);
        server_role.play(&folder, &sockets.collect::<io::Result<Vec<_>>>()?)
    });
    let mut client = Command::new(env::current_exe().expect("our own path"));
    client.current_dir(client_folder).args([
        format!("--bare-copy-role={client_role}"),
        format!("--bare-copy-port={port}"),
        format!("--bare-copy-connections={connections}"),
    ]);
    let measured = sample(client);
    let served = server.join().expect("the server does not panic");
    served.expect("a copy over loopback");
    measured
}

impl ClientOptions {
    pub fn client(&self) -> Option<Client> {
        Some(Client {
            role: self.bare_copy_role?,
            port: self.bare_copy_port?,
            connections: self.bare_copy_connections?,
        })
    }
}

impl Client {
    pub fn run(&self) -> io::Result<()> {
        let connect = |_| TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
        let sockets: io::Result<Vec<_>> = (0..self.connections).map(connect).collect();
        self.role.play(Path::new("."), &sockets?)
    }
}

impl Role {
    fn play(self, folder: &Path, sockets: &[TcpStream]) -> io::Result<()> {
        match self {
            Self::Send => {
                let queue = Mutex::new(pieces(folder)?.into_iter());
                let next = || queue.lock().expect("no sender panics").next();
                on_each(sockets, |socket| send(folder, next, socket))
            }
            Self::Receive => on_each(sockets, |socket| receive(folder, socket)),
        }
    }
}

/// Runs `work` on all sockets at the same time.
fn on_each(
    sockets: &[TcpStream],
    work: impl Fn(&TcpStream) -> io::Result<()> + Sync,
) -> io::Result<()> {
    thread::scope(|scope| {
        let threads: Vec<_> = sockets
            .iter()
            .map(|socket| scope.spawn(|| work(socket)))
            .collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().expect("no copy panics"))
    })
}

fn pieces(folder: &Path) -> io::Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    for entry in WalkDir::new(folder) {
        let entry = entry?;
        if !entry.file_type().is_file() {
            continue;
        }
        let path = entry
            .path()
            .strip_prefix(folder)
            .expect("a path in the folder");
        let size = entry.metadata()?.len();
        // An empty file needs a piece too.
        pieces.extend(
            (0..size.max(1))
                .step_by(PIECE as usize)
                .map(|offset| Piece {
                    path: path.to_owned(),
                    offset,
                    length: PIECE.min(size - offset),
                }),
        );
    }
    // Writers to one file wait for each other, so the files take turns.
    pieces.sort_by_key(|piece| piece.offset);
    Ok(pieces)
}

fn send(folder: &Path, next: impl Fn() -> Option<Piece>, mut socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut buffer = vec![0; BUFFER];
    while let Some(piece) = next() {
        let header = serde_json::to_vec(&piece)?;
        socket.write_all(&header.len().to_le_bytes())?;
        socket.write_all(&header)?;
        let file = File::open(folder.join(&piece.path))?;
        for (offset, length) in piece.blocks() {
            file.read_exact_at(&mut buffer[..length], offset)?;
            socket.write_all(&buffer[..length])?;
        }
    }
    socket.write_all(&0_usize.to_le_bytes())?;
    // The receiver closes its end when it has written everything.
    socket.read_to_end(&mut Vec::new()).map(drop)
}

fn receive(folder: &Path, mut socket: &TcpStream) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER];
    loop {
        let mut length = [0; size_of::<usize>()];
        socket.read_exact(&mut length)?;
        let header = &mut buffer[..usize::from_le_bytes(length)];
        if header.is_empty() {
            return socket.shutdown(Shutdown::Write);
        }
        socket.read_exact(header)?;
        let piece: Piece = serde_json::from_slice(header)?;
        let path = folder.join(&piece.path);
        fs::create_dir_all(path.parent().expect("a file in a folder"))?;
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)?;
        for (offset, length) in piece.blocks() {
            socket.read_exact(&mut buffer[..length])?;
            file.write_all_at(&buffer[..length], offset)?;
        }
    }
}

impl Piece {
    /// The offset and the length of each part that fits the buffer.
    fn blocks(&self) -> impl Iterator<Item = (u64, usize)> {
        let end = self.offset + self.length;
        let offsets = (self.offset..end).step_by(BUFFER);
        offsets.map(move |offset| (offset, BUFFER.min((end - offset) as usize)))
    }
}
