//! Saves a file or folder, lists the store, restores the newest checkpoint and prunes. Ctrl-C
//! cancels it without damaging the store.
//!
//! ```sh
//! cargo run -p ckptsync --example short_path -- PATH URI DIR
//! ```

use ckptsync::{Cancellation, Retention, Store};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [path, uri, dir] = arguments.as_slice() else {
        return Err("usage: short_path PATH URI DIR".into());
    };
    let cancellation = Cancellation::new();
    let store = Store::open(uri)
        .await?
        .with_progress(|now| eprintln!("{}: {} of {} bytes", now.name, now.done, now.total))
        .with_cancellation(cancellation.clone());
    tokio::spawn(async move {
        if tokio::signal::ctrl_c().await.is_ok() {
            cancellation.cancel();
        }
    });

    store.save(path).await?;
    for checkpoint in store.list().await? {
        println!("{} {}", checkpoint.id, checkpoint.name);
    }
    if let Some(restored) = store.restore(dir).await? {
        println!("restored {}", restored.path.display());
    }
    store.prune(&Retention::keep(2)?).await?;
    Ok(())
}
