//! Bytes like those in checkpoints.

use ckptsync_pack::Packer;

pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Floats with a bell-shaped distribution around zero, like trained weights.
fn weights(count: usize) -> impl Iterator<Item = [u8; 4]> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count)
        .map(move |_| ((random.f32() + random.f32() + random.f32() - 1.5) * 0.0713).to_le_bytes())
}

pub fn fp32(length: usize) -> Vec<u8> {
    weights(length / 4).flatten().collect()
}

pub fn bf16(length: usize) -> Vec<u8> {
    weights(length / 2)
        .flat_map(|[_, _, a, b]| [a, b])
        .collect()
}

pub fn text(length: usize) -> Vec<u8> {
    let lines = (0..).map(|step| format!("{{\"step\": {step}, \"loss\": 2.{}}},\n", step % 97));
    lines.flat_map(String::into_bytes).take(length).collect()
}

pub fn frame_of(chunk: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    Packer::default().pack(chunk, &blake3::hash(chunk), &mut frame);
    frame
}
