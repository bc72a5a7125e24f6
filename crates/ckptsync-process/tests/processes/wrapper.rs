//! A minimal program that runs a trainer, and reports each step on stdout.
//!
//! If `TOOL` is set, it also runs that shell command as a tool.

use std::env;
use std::process::ExitCode;
use std::time::Duration;

use ckptsync_core::Result;
use ckptsync_process::{Descendants, Signals, Tool, Trainer};
use tokio::process::Command;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let mut signals = Signals::listen().await?;
    let descendants = Descendants::adopt()?;
    let tool = env::var("TOOL").ok().map(|script| {
        let tool = Tool::new("sh", Duration::from_secs(600)).args(["-c", &script]);
        tokio::spawn(tool.run())
    });
    let program = env::args().nth(1).unwrap_or_default();
    let mut trainer = Trainer::spawn(Command::new(program).args(env::args().skip(2)))?;
    let status = loop {
        tokio::select! {
            status = trainer.wait() => break status?,
            received = signals.next() => {
                trainer.forward(received);
                println!("wrapper handled {}", received.signal);
            }
        }
    };
    if let Some(tool) = tool {
        let finished = tool.await.expect("the tool's task does not panic")?;
        println!("tool ended with {}", finished.status());
    }
    println!("left behind: {}", descendants.list().len());
    tokio::select! {
        () = descendants.wait() => {}
        received = signals.next() => {
            descendants.signal(received.signal);
            descendants.wait().await;
        }
    }
    println!("wrapper ends with {status}");
    Ok(status.into())
}
