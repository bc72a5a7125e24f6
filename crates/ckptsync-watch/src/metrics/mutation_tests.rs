//! Feeds damaged files and names to the reader of metrics.

use super::tests::{LIGHTNING, Run, STATE, YOLO};

const NAME: &str = "v_0/ep1-é_loss-0.5e3-step=10-val/loss= -1_0.ckpt";
const OBJECT: &str = "{\"step\": 1,\n\"é\": {\"b\": \"2\"}, \"loss\": -Infinity}";

/// Set `CKPTSYNC_MUTATIONS=1000000` to try more mutations.
#[test]
fn no_mutation_of_a_file_or_a_name_makes_the_reader_fail() {
    let rounds = std::env::var("CKPTSYNC_MUTATIONS").map_or(100, |text| text.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(7);
    let (mut found, mut warned) = (0, 0);
    for (file, original, name, step) in [
        ("c/trainer_state.json", STATE, "c", Some(200)),
        ("c/metrics.json", OBJECT, "c", None),
        ("metrics.json", OBJECT, "c-1", Some(1)),
        ("metrics.csv", LIGHTNING, "epoch=1-step=10.ckpt", Some(10)),
        ("results.csv", YOLO, "best.pt", None),
    ] {
        let mut run = Run::with(&[]);
        for _ in 0..rounds {
            run.write(file, mutated(original, &mut random));
            let reading = run.read(name, step, Some("loss"));
            found += usize::from(!reading.scores.metrics.is_empty());
            warned += usize::from(!reading.warnings.is_empty());

            let [name, wanted] = [NAME, "val_loss"]
                .map(|text| String::from_utf8_lossy(&mutated(text, &mut random)).into_owned());
            if ckptsync_core::Key::new(&name).is_ok() {
                run.read(&name, step, Some(&wanted));
                run.read(&name, step, Some("loss"));
            }
        }
    }
    assert!(
        found > rounds / 2 && warned > rounds / 2,
        "{found} {warned}"
    );
}

fn mutated(original: &str, random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = original.as_bytes().to_vec();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..=bytes.len());
        let end = bytes.len().min(start + random.usize(..6));
        let replacement: Vec<_> = match random.u8(..3) {
            0 => (start..end).map(|_| random.u8(..)).collect(),
            1 => Vec::new(),
            _ => {
                let copied = original.bytes().skip(random.usize(..original.len()));
                copied.take(8).collect()
            }
        };
        bytes.splice(start..end, replacement);
    }
    bytes
}
