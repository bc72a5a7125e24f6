//! What a user sees and types: help, settings, bars, tables and events.

mod events;
mod help;
mod include;
#[allow(dead_code, reason = "the tests of `run` use the rest")]
#[path = "../running/machine.rs"]
mod machine;
mod screen;
mod settings;
mod table;
mod usage_hints;

use std::fs;

use machine::{Ended, Machine};

/// Saves two checkpoints, each once the one before it is stored.
const TWO_SAVES: &str = r#"
        for step, loss in [(1, 0.5), (2, 0.25)]:
            os.makedirs(f"out/step-{step}")
            Path(f"out/step-{step}/metrics.json").write_text('{"loss": %s}' % loss)
            Path(f"out/step-{step}/DONE").touch()
            while f"saved step-{step}" not in Path("log").read_text():
                time.sleep(0.02)
"#;

impl Machine {
    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    fn save(&self, step: u32, options: &str) -> Ended {
        self.write(&format!("step-{step}/weights"), format!("of {step}"));
        (self.ckptsync(&format!("save step-{step} store {options}"))).with_status(0)
    }

    fn with(&self, variables: &[(&str, &str)], line: &str) -> Ended {
        (self.spawn(self.command(line).envs(variables.iter().copied()))).end()
    }
}
