//! Jobs on several nodes, each with a disk of its own and the same store.

mod committing;
mod layouts;
mod meeting;
mod operating;
mod sharing;
mod sidecars;

use rustix::process::Signal;

use crate::machine::{Ended, Machine, Running};

/// The disks of one job. The store is on the first that was made.
struct Disks(Vec<Machine>);

impl Disks {
    fn new(count: usize) -> Self {
        let first = Machine::new();
        let others: Vec<_> = (1..count).map(|_| first.neighbour()).collect();
        Self([first].into_iter().chain(others).collect())
    }

    /// Empty disks with the same store.
    fn replaced(&self, count: usize) -> Self {
        Self((0..count).map(|_| self.0[0].neighbour()).collect())
    }

    fn start_node(&self, rank: usize, options: &str, trainer: &str) -> Running<'_> {
        let count = self.0.len();
        let options = format!("--nodes {count} --node-rank {rank} --settle 0.5 {options}");
        let trainer = format!("RANK, NODES = {rank}, {count}\n{trainer}");
        self.0[rank].start(&options, &trainer)
    }

    fn start(&self, options: &str, trainer: &str) -> Vec<Running<'_>> {
        let ranks = 0..self.0.len();
        ranks
            .map(|rank| self.start_node(rank, options, trainer))
            .collect()
    }

    fn run(&self, options: &str, trainer: &str) -> Vec<Ended> {
        self.start(options, trainer)
            .into_iter()
            .map(Running::end)
            .collect()
    }

    /// Runs the job, and fails with every node's log unless the nodes end with `statuses`.
    #[track_caller]
    fn run_to(&self, statuses: &[i32], options: &str, trainer: &str) -> Vec<Ended> {
        let ended = self.run(options, trainer);
        let logs: Vec<_> = ended.iter().map(|node| node.log.as_str()).collect();
        let found: Vec<_> = ended.iter().map(|node| node.status).collect();
        assert_eq!(found, statuses, "\n{}", logs.join("\n---\n"));
        ended
    }

    #[track_caller]
    fn run_well(&self, options: &str, trainer: &str) -> Vec<Ended> {
        self.run_to(&vec![0; self.0.len()], options, trainer)
    }

    /// Sends SIGTERM to all nodes once each trainer is ready, and expects `status` of each.
    #[track_caller]
    fn preempt(&self, status: i32, trainer: &str) {
        let nodes = self.start("", trainer);
        nodes.iter().for_each(|node| _ = node.logged("ready"));
        nodes.iter().for_each(|node| _ = node.signal(Signal::TERM));
        for node in nodes {
            println!("{}", node.end().with_status(status).log);
        }
    }

    fn stored(&self) -> Vec<String> {
        self.0[0].stored()
    }

    /// The paths of the objects in the store's `data/`, without their versions.
    fn objects(&self) -> Vec<String> {
        let data = self.0[0].path("store/data");
        let files = walkdir::WalkDir::new(&data).into_iter().map(Result::unwrap);
        let files = files.filter(|entry| entry.file_type().is_file());
        let path = |entry: walkdir::DirEntry| {
            let below = entry.path().strip_prefix(&data).unwrap().to_str().unwrap();
            below.split_once('/').unwrap().1.to_owned()
        };
        let mut paths: Vec<_> = files.map(path).collect();
        paths.sort();
        paths
    }
}
