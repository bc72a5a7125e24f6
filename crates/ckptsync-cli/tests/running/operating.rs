//! The commands that look after a run from another machine.

mod copy;
mod follow;
mod import;
mod remove;
mod rollback;
mod status;
mod takeover;

use serde_json::Value;

use crate::machine::Machine;

const LAYOUTS: [&str; 2] = ["--layout plain", "--layout packed"];

/// Saves steps 10, 20 and 30, of which 20 has the lowest loss, and logs each step.
const THREE_STEPS: &str = "
for step, loss in (10, 0.9), (20, 0.3), (30, 2.5):
    OUT.mkdir(exist_ok=True)
    with open(OUT / 'train.log', 'a') as file: file.write(f'{step} ')
    hf(step, loss, size=20_000); logged(f'saved checkpoint-{step} ')";

fn trained(options: &str) -> Machine {
    let machine = Machine::new();
    machine.run(options, THREE_STEPS).with_status(0);
    machine
}

fn steps(steps: &[u64]) -> Vec<String> {
    steps.iter().map(|it| format!("checkpoint-{it}")).collect()
}

impl Machine {
    /// The array that a command prints. Unlike [`Self::ckptsync`], this leaves the log of a run alone.
    fn json(&self, line: &str) -> Vec<Value> {
        let output = self.command(&format!("{line} --json")).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// Returns once the trainer is in `wait_for`, and the store shows that its run is alive.
    fn wait_until_running(&self) {
        self.until(|| {
            let log = std::fs::read_to_string(self.path("log")).unwrap();
            let is_running = || self.json("status store")[0]["state"] == "running";
            (log.contains("ready\n") && is_running()).then_some(())
        });
    }

    /// One field of each checkpoint in `store`, oldest first.
    fn column(&self, store: &str, field: &str) -> Vec<Value> {
        let listed = self.json(&format!("ls {store}"));
        listed.iter().map(|it| it[field].clone()).collect()
    }

    /// The paths and modification times of the files below `folder`.
    fn objects(&self, folder: &str) -> Vec<(String, std::time::SystemTime)> {
        let folder = self.path(folder);
        let walked = ckptsync_tree::walk(&folder, &Default::default(), |_| false);
        let files = walked.entries.into_iter().filter(|it| it.is_file());
        let modified = |path: &str| folder.join(path).metadata().unwrap().modified().unwrap();
        let mut objects =
            Vec::from_iter(files.map(|it| (it.path.to_string(), modified(it.path.as_str()))));
        objects.sort();
        objects
    }

    /// Runs `trainer` on an empty disk, with `store` as its store.
    fn run_on(&self, store: &str, options: &str, trainer: &str) -> crate::machine::Ended {
        let (disk, store) = (Machine::new(), self.path(store));
        std::fs::create_dir_all(&store).unwrap();
        std::os::unix::fs::symlink(store, disk.path("store")).unwrap();
        disk.run(options, trainer)
    }
}
