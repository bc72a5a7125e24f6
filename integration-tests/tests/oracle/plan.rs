//! Which trainers share one job's DIR.

use fastrand::Rng;

use crate::saves::{Format, Saves, word};
use crate::state::{State, is_within};
use crate::trainer::Habits;

/// DIR is divided into parts, each of which has its own trainer and is judged by itself.
#[derive(Debug)]
pub struct Plan {
    /// The trials' folders. The rest of DIR is part 0, and they follow it.
    trials: Vec<String>,
    /// The value of `--trials`.
    pub glob: Option<String>,
    pub is_side_by_side: bool,
    pub saves: Saves,
    habits: Habits,
}

impl Plan {
    /// One trainer with known names, which is all that 0.1.0 was meant for.
    pub fn simple(rng: &mut Rng) -> Self {
        Self {
            trials: Vec::new(),
            glob: None,
            is_side_by_side: false,
            saves: Saves::Known,
            habits: Habits::random(rng),
        }
    }

    /// The kinds of plan take turns, so that even a small sample has each of them.
    pub fn random(seed: u64, rng: &mut Rng) -> Self {
        let mut plan = Self::simple(rng);
        let (is_known, has_trials) = match seed % 7 {
            0 | 4 => return plan,
            1 | 5 => (false, false),
            2 => (true, true),
            3 => (false, true),
            _ => (rng.bool(), true),
        };
        if !is_known {
            plan.saves = Saves::Unknown(Format::random(rng));
            plan.habits = plan.habits.with_unknown_saves(rng);
        }
        if has_trials {
            let (stem, numbers) = (word(rng), 0..rng.usize(2..=3));
            plan.trials = match rng.u8(..4) {
                0 => numbers.map(|it| format!("trial_{it}")).collect(),
                1 => {
                    plan.glob = Some(format!("{stem}-*"));
                    numbers.map(|_| format!("{stem}-{}", word(rng))).collect()
                }
                2 => numbers.map(|it| format!("{stem}{it}")).collect(),
                _ => numbers.map(|_| word(rng)).collect(),
            };
            plan.is_side_by_side = rng.bool();
        }
        plan
    }

    pub fn parts(&self) -> usize {
        self.trials.len() + 1
    }

    /// The folder of `part`, which is empty for the rest of DIR.
    pub fn folder(&self, part: usize) -> &str {
        part.checked_sub(1).map_or("", |it| &self.trials[it])
    }

    /// Only the trials of a sweep save, and its driver writes small files and logs around them.
    pub fn habits(&self, part: usize) -> Habits {
        match part == 0 && !self.trials.is_empty() {
            true => self.habits.without_saves(),
            false => self.habits,
        }
    }

    /// The part that `path` is in, and its path there. That is empty for a trial's own folder.
    pub fn locate<'a>(&self, path: &'a str) -> (usize, &'a str) {
        match self.trials.iter().position(|it| is_within(path, it)) {
            Some(index) => (index + 1, path.split_once('/').map_or("", |it| it.1)),
            None => (0, path),
        }
    }

    /// Those of `paths` that are in `part`, as that part calls them.
    pub fn paths_in(&self, part: usize, paths: &[String]) -> Vec<String> {
        let located = paths.iter().map(|path| self.locate(path));
        let own = located.filter(|it| it.0 == part);
        own.map(|it| it.1.to_owned()).collect()
    }

    /// The state of each part. A trial that has no folder is the same as one with an empty folder.
    pub fn split(&self, dir: State) -> Vec<State> {
        let mut parts = vec![State::default(); self.parts()];
        for (path, entry) in dir.0 {
            let (part, path) = self.locate(&path);
            parts[part]
                .0
                .extend((!path.is_empty()).then(|| (path.into(), entry)));
        }
        parts
    }
}
