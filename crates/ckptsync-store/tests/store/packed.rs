//! The packed layout, with chunks and packs a hundred times smaller than usual.

mod damage;
mod deltas;
mod observed;
mod saving;
mod space;

use std::fs;

use ckptsync_pack::Geometry;
use ckptsync_store::{Checkpoint, Draft, Layout, Selection, Store};

use crate::fixture::Fixture;

const PACK: usize = 64 << 10;

fn packed(store: Store) -> Store {
    let geometry = Geometry {
        chunk: 1 << 10,
        segment: 64 << 10,
        pack: PACK,
        index_chunks: 400,
    };
    let store = store.with_layout(Layout::Packed).unwrap();
    store.with_geometry(geometry)
}

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

impl Fixture {
    /// Writes `src/step-N/weights`.
    fn weights(&self, step: u64, bytes: &[u8]) -> Draft {
        self.write(&format!("src/step-{step}/weights"), bytes);
        Draft {
            step: Some(step),
            ..Draft::of_path(&self.path(&format!("src/step-{step}"))).unwrap()
        }
    }

    /// Saves through a new handle, which knows only what is in the store.
    async fn pack(&self, step: u64, bytes: &[u8]) -> Checkpoint {
        let draft = self.weights(step, bytes);
        packed(self.store()).save(&draft).await.unwrap()
    }

    async fn assert_restores(&self, step: u64) {
        ckptsync_tree::remove_tree(&self.path("out")).unwrap();
        self.restore(Selection::Step(step)).await.unwrap();
        let weights = |top| fs::read(self.path(&format!("{top}/step-{step}/weights"))).unwrap();
        assert!(weights("out") == weights("src"), "step {step} differs");
    }

    /// The paths of the objects that were written for `checkpoint` and whose names end with
    /// `ending`.
    fn objects_of(&self, checkpoint: &Checkpoint, ending: &str) -> Vec<String> {
        let folder = format!("store/packs/{}", checkpoint.id);
        let files = self.files(&folder).into_iter();
        let files = files.filter(|file| file.ends_with(ending));
        files.map(|file| format!("{folder}/{file}")).collect()
    }

    fn size_of(&self, paths: impl IntoIterator<Item = String>) -> usize {
        let size = |path: String| self.path(&path).metadata().unwrap().len() as usize;
        paths.into_iter().map(size).sum()
    }

    fn added_by(&self, checkpoint: &Checkpoint) -> usize {
        self.size_of(self.objects_of(checkpoint, ".pack"))
    }

    fn bytes_in(&self, folder: &str) -> usize {
        let files = self.files(folder).into_iter();
        self.size_of(files.map(|file| format!("{folder}/{file}")))
    }
}
