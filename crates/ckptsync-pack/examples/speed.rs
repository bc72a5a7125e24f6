//! Packs and unpacks files in memory on one thread, and prints the rates and the size.
//!
//!     cargo run --release -p ckptsync-pack --example speed -- model.safetensors

use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant};

use ckptsync_pack::{Geometry, Packer, Unpacker, frames};

fn main() -> Result<(), Box<dyn Error>> {
    let (mut packer, mut unpacker) = (Packer::default(), Unpacker::default());
    for path in std::env::args().skip(1) {
        let file = std::fs::read(&path)?;
        let [mut cutting, mut hashing, mut encoding, mut unpacking] = [Duration::ZERO; 4];
        let (mut stored, mut count, mut pack) = (0, 0, Vec::new());
        for segment in Geometry::default().segments(file.len() as u64) {
            let part =
                |range: std::ops::Range<u64>| &file[range.start as usize..range.end as usize];
            // A save hashes each byte for its file, and again for its chunk.
            timed(&mut hashing, || blake3::hash(part(segment.span.clone())));
            pack.clear();
            for range in timed(&mut cutting, || segment.chunks(part(segment.window()))) {
                let chunk = part(range);
                let hash = timed(&mut hashing, || blake3::hash(chunk));
                timed(&mut encoding, || packer.pack(chunk, &hash, &mut pack));
                count += 1;
            }
            stored += pack.len();
            for frame in frames(&pack) {
                timed(&mut unpacking, || unpacker.unpack(&frame?).map(<[u8]>::len))?;
            }
        }
        let rate = |time: Duration| (file.len() as f64 / time.as_secs_f64() / 1e6).round();
        println!(
            "{path}: {count} chunks, {:.4} of its size; MB/s: pack {} (cut {}, hash twice {}, encode {}), unpack {}",
            stored as f64 / file.len() as f64,
            rate(cutting + hashing + encoding),
            rate(cutting),
            rate(hashing),
            rate(encoding),
            rate(unpacking),
        );
    }
    Ok(())
}

fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let value = black_box(work());
    *total += start.elapsed();
    value
}
