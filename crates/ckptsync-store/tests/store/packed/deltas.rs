//! The delta layout, on safetensors files whose numbers drift.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;

use ckptsync_core::ErrorKind;
use ckptsync_store::{Checkpoint, Copier, CopyScope, Draft, Layout, Selection, Store};

use super::observed::observed;
use super::{noise, packed};
use crate::fixture::{Fixture, keep, key, manifest_of};

const TENSOR: usize = 40_000;
const RAW: usize = 4 * TENSOR;

fn delta(store: Store) -> Store {
    packed(store).with_layout(Layout::Delta).unwrap()
}

/// Four tensors of 16-bit numbers.
struct Model {
    tensors: Vec<Vec<u8>>,
    random: fastrand::Rng,
}

impl Model {
    fn new(seed: u64) -> Self {
        Self {
            tensors: (0..4).map(|it| noise(4 * seed + it, TENSOR)).collect(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Moves one number in `one_in` of a tensor by a little.
    fn train_tensor(&mut self, number: usize, one_in: usize) {
        for value in self.tensors[number].as_chunks_mut::<2>().0 {
            if self.random.usize(..one_in) == 0 {
                let moved = i16::from_le_bytes(*value).wrapping_add(self.random.i16(-3..=3));
                *value = moved.to_le_bytes();
            }
        }
    }

    fn train(&mut self, one_in: usize) -> &Self {
        (0..4).for_each(|number| self.train_tensor(number, one_in));
        self
    }

    /// The length of the header and the order of the tensors depend on the step.
    fn file(&self, step: u64) -> Vec<u8> {
        let order = (0..4).map(|it| (it + step as usize) % 4);
        let entries = order.clone().enumerate().map(|(position, number)| {
            let (start, end) = (position * TENSOR, (position + 1) * TENSOR);
            format!(r#""layer.{number}":{{"data_offsets":[{start},{end}]}}"#)
        });
        let padding = " ".repeat(step as usize % 7);
        let header = format!("{{{}}}{padding}", Vec::from_iter(entries).join(","));
        let mut file = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
        order.for_each(|number| file.extend(&self.tensors[number]));
        file
    }
}

impl Fixture {
    async fn save_delta(&self, step: u64, bytes: &[u8]) -> Checkpoint {
        let draft = self.weights(step, bytes);
        delta(self.store()).save(&draft).await.unwrap()
    }

    /// Restores into `out` as it is, checks the result, and returns the bytes that were read of packs.
    async fn bytes_read_for(&self, step: u64) -> usize {
        let (store, storage) = observed(self);
        let selection = Selection::Step(step);
        store.restore(&selection, &self.work()).await.unwrap();
        let weights = |top| fs::read(self.path(&format!("{top}/step-{step}/weights"))).unwrap();
        assert!(weights("out") == weights("src"), "step {step} differs");
        storage.bytes_read.load(Relaxed)
    }

    async fn bytes_read_on_an_empty_disk(&self, checkpoint: &Checkpoint) -> usize {
        ckptsync_tree::remove_tree(&self.path("out")).unwrap();
        let index = self.size_of(self.objects_of(checkpoint, ".index"));
        index + self.bytes_read_for(checkpoint.step.unwrap()).await
    }
}

#[tokio::test]
async fn a_tensor_is_stored_as_its_difference_even_if_it_has_moved_in_the_file() {
    let (fixture, mut model) = (Fixture::new(), Model::new(1));
    let first = fixture.save_delta(1, &model.file(1)).await;
    let second = fixture.save_delta(2, &model.train(200).file(2)).await;
    assert!(fixture.added_by(&first) > RAW);
    assert!(fixture.added_by(&second) < RAW / 15);
    assert_eq!([first.layout, second.layout], [Layout::Delta; 2]);
    assert!(
        fixture
            .read(&manifest_of(&second))
            .contains(r#""requires":["packed","delta"]"#)
    );
    fixture.assert_restores(2).await;

    let reading = fixture.store().read(&second).await.unwrap();
    let mut file = reading.open(&key("weights"), true).await.unwrap();
    let part = file.read(70_000..71_000, usize::MAX).await.unwrap();
    assert!(part == model.file(2)[70_000..71_000]);
}

#[tokio::test]
async fn a_file_of_an_unknown_format_is_a_delta_if_it_keeps_its_size() {
    let (fixture, mut model) = (Fixture::new(), Model::new(1));
    fixture.save_delta(1, &model.tensors.concat()).await;
    fixture.assert_restores(1).await;
    for step in [2, 3] {
        let saved = fixture
            .save_delta(step, &model.train(20).tensors.concat())
            .await;
        assert!(fixture.added_by(&saved) < RAW / 5);
        assert!(fixture.bytes_read_for(step).await < RAW / 5);
    }
    fixture.assert_restores(3).await;
}

#[tokio::test]
async fn a_base_that_is_gone_or_has_changed_on_the_disk_costs_only_bytes() {
    let (fixture, mut model) = (Fixture::new(), Model::new(1));
    fixture.save_delta(1, &model.file(1)).await;
    fs::remove_dir_all(fixture.path("src/step-1")).unwrap();
    let second = fixture.save_delta(2, &model.train(20).file(2)).await;
    assert!(fixture.added_by(&second) > RAW);

    model.train_tensor(0, 20);
    fixture.write("src/step-2/weights", model.file(2));
    let third = fixture.save_delta(3, &model.train(20).file(3)).await;
    assert!((TENSOR..2 * TENSOR).contains(&fixture.added_by(&third)));
    fixture.assert_restores(3).await;
}

#[tokio::test]
async fn a_reader_fetches_only_what_its_own_copy_lacks() {
    let (fixture, mut model) = (Fixture::new(), Model::new(1));
    let mut added = vec![0];
    for step in 1..=6 {
        let saved = fixture.save_delta(step, &model.train(20).file(step)).await;
        added.push(fixture.added_by(&saved));
    }
    fixture.assert_restores(1).await;
    assert_eq!(fixture.bytes_read_for(2).await, added[2]);
    assert!(fixture.bytes_read_for(5).await <= added[3..=5].iter().sum());

    // The newest file in the folder is taken as the base, and one of its tensors is wrong.
    let mut spoilt = fs::read(fixture.path("out/step-5/weights")).unwrap();
    spoilt[1000..TENSOR].fill(0);
    fixture.write("out/step-5/weights", spoilt);
    assert!((TENSOR..3 * TENSOR).contains(&fixture.bytes_read_for(6).await));
}

#[tokio::test]
async fn a_handle_that_trusts_its_last_restore_still_mends_a_file_that_has_changed_since() {
    let (fixture, mut model) = (Fixture::new(), Model::new(1));
    let store = delta(fixture.store());
    for step in 1..=4 {
        let file = model.train(20).file(step);
        fixture.save_delta(step, &file).await;
        let restored = store.restore(&Selection::Newest, &fixture.work()).await;
        let (restored, path) = (
            restored.unwrap().unwrap(),
            format!("out/step-{step}/weights"),
        );
        assert!(fs::read(fixture.path(&path)).unwrap() == file);
        assert_eq!(restored.fetched as usize > RAW / 5, step == 1 || step == 4);
        if step == 3 {
            fixture.write(&path, vec![0; file.len()]);
        }
    }
}

/// The tensors change at different rates, so their chains end at different saves and packs are thinned.
#[tokio::test]
async fn over_many_saves_a_restore_reads_at_most_twice_the_size_and_no_more_is_sent_than_packed() {
    let (fixture, with_packs, mut model) = (Fixture::new(), Fixture::new(), Model::new(1));
    let (mut has_thinned, mut sent) = (false, 0);
    for step in 1..=30 {
        model.train_tensor(0, 1);
        model.train_tensor(1, 30);
        model.train_tensor(2, 3000);
        model.tensors[3][..TENSOR / 2].copy_from_slice(&noise(100 + step, TENSOR / 2));
        let saved = fixture.save_delta(step, &model.file(step)).await;
        let whole = with_packs.pack(step, &model.file(step)).await;
        assert!(fixture.added_by(&saved) <= with_packs.added_by(&whole));
        sent += fixture.added_by(&saved);
        fixture.store().prune(&keep(2)).await.unwrap();

        let read = fixture.bytes_read_on_an_empty_disk(&saved).await;
        assert!(read <= 2 * RAW, "{read} bytes at step {step}");
        let packs = fixture.files("store/packs");
        has_thinned |= packs.iter().any(|it| it.matches('.').count() == 2);
    }
    assert!(has_thinned);
    assert!(sent < with_packs.bytes_in("store") * 2 / 3);
    assert!(fixture.bytes_in("store") < 3 * RAW);
}

#[tokio::test]
async fn a_chain_starts_afresh_before_it_is_too_long_for_a_reader() {
    let (fixture, mut model) = (Fixture::new(), Model::new(1));
    let mut whole = Vec::new();
    for step in 1..=67 {
        model.tensors[0][0] = step as u8;
        let draft = fixture.weights(step, &model.file(0));
        let store = fixture.store().with_layout(Layout::Delta).unwrap();
        let saved = store.save(&draft).await.unwrap();
        whole.extend((fixture.added_by(&saved) > TENSOR).then_some(step));
    }
    assert_eq!(whole, [1, 66]);
    fixture.assert_restores(65).await;
}

#[tokio::test]
async fn damage_anywhere_in_a_chain_is_found_and_is_not_built_on() {
    for damaged in [0, 1] {
        let (fixture, mut model) = (Fixture::new(), Model::new(1));
        let mut saved = Vec::new();
        for step in 1..=3 {
            saved.push(fixture.save_delta(step, &model.train(20).file(step)).await);
        }
        let pack = &fixture.objects_of(&saved[damaged], "/0.pack")[0];
        let mut bytes = fs::read(fixture.path(pack)).unwrap();
        bytes[3000] ^= 1;
        fixture.write(pack, bytes);

        let fault = fixture.store().verify(&saved[2]).await.unwrap_err();
        assert_eq!(fault.kind(), ErrorKind::Damaged);
        assert!(fault.to_string().contains(pack.as_str()), "{fault}");
        let next = fixture.save_delta(4, &model.train(20).file(4)).await;
        fixture.store().verify(&next).await.unwrap();
    }
}

#[tokio::test]
async fn a_copy_takes_the_whole_chain_at_first_and_then_only_each_difference() {
    let (fixture, second, mut model) = (Fixture::new(), Fixture::new(), Model::new(1));
    let mut copier = Copier::new(&fixture.store(), &second.store(), CopyScope::All).unwrap();
    for step in 1..=5 {
        let file = model.train(20).file(step);
        fixture.save_delta(step, &file).await;
        fixture.store().prune(&keep(1)).await.unwrap();
        if step >= 3 {
            let copied = copier.copy().await.unwrap();
            assert_eq!(copied.checkpoints[0].layout, Layout::Delta);
            assert_eq!(copied.bytes as usize > RAW / 4, step == 3);
            second.store().prune(&keep(1)).await.unwrap();
            second.weights(step, &file);
            second.assert_restores(step).await;
        }
    }
}

#[tokio::test]
async fn a_packed_save_never_builds_on_a_delta_and_a_delta_builds_on_a_packed_save() {
    let (fixture, mut model) = (Fixture::new(), Model::new(1));
    fixture.pack(1, &model.file(1)).await;
    let file = model.train(20).file(2);
    let second = fixture.save_delta(2, &file).await;
    assert!(fixture.added_by(&second) < RAW / 5);

    let third = fixture.pack(3, &file).await;
    assert_eq!(third.layout, Layout::Packed);
    for index in fixture.objects_of(&third, ".index") {
        assert!(
            fs::read(fixture.path(&index))
                .unwrap()
                .starts_with(b"ckptidx1")
        );
    }
}

#[tokio::test]
async fn each_of_many_models_that_are_saved_in_turn_builds_on_its_own() {
    let (fixture, mut models) = (Fixture::new(), Vec::from_iter((0..10).map(Model::new)));
    for step in [9, 10] {
        for (number, model) in models.iter_mut().enumerate() {
            let path = format!("src/agent{number}-{step}.safetensors");
            fixture.write(&path, model.train(20).file(step));
            let draft = Draft::of_path(&fixture.path(&path)).unwrap();
            let saved = delta(fixture.store()).save(&draft).await.unwrap();
            assert_eq!(fixture.added_by(&saved) < RAW / 5, step == 10, "{path}");
        }
    }
}

#[tokio::test]
async fn the_base_is_found_if_the_step_is_in_the_name_of_the_folder_above() {
    let (fixture, mut model) = (Fixture::new(), Model::new(1));
    for step in [9, 10] {
        let folder = format!("src/global_step_{step}/actor");
        fixture.write(&format!("{folder}/weights"), model.train(20).file(0));
        let draft = Draft::of_path(&fixture.path(&folder)).unwrap();
        let saved = delta(fixture.store()).save(&draft).await.unwrap();
        assert_eq!(fixture.added_by(&saved) < RAW / 5, step == 10);
    }
}

#[tokio::test]
async fn a_queue_of_a_fixed_length_costs_only_its_new_end() {
    let (fixture, queue) = (Fixture::new(), noise(1, RAW + 9000));
    fixture.save_delta(1, &queue[..RAW]).await;
    let second = fixture.save_delta(2, &queue[9000..]).await;
    assert!(fixture.added_by(&second) < 20_000);
    fixture.assert_restores(2).await;
}
