//! Runs a command from a zip, which may be on any backend, and labels its lines. A failure is
//! retried once. Ctrl-C stops the job.
//!
//! ```sh
//! python3 -m zipfile -c job.zip examples/train.py
//! cargo run -p ckptsync --example job -- job.zip python3 train.py --help
//! ```

use std::process::ExitCode;

use ckptsync::{Archive, Cancellation, Job};

#[tokio::main]
async fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [zip, program, arguments @ ..] = arguments.as_slice() else {
        return Err("usage: job ZIP COMMAND...".into());
    };
    let cancellation = Cancellation::new();
    let job = Job::new(program)
        .args(arguments)
        .archive(Archive::from_location(zip.parse()?))
        .restarts(1)
        .on_line(|line| println!("{:?}: {}", line.stream, line.text()))
        .cancellation(cancellation.clone());
    tokio::spawn(async move {
        if tokio::signal::ctrl_c().await.is_ok() {
            cancellation.cancel();
        }
    });
    Ok(job.run().await?.status.into())
}
