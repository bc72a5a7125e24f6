//! A DIR whose name is full of shell syntax, on the backends that run commands through a shell.

use integration_tests::{RsyncDaemon, Run, Sshd, digests};
use tempfile::tempdir;

use crate::backend::Backend;

const ODD: &str = "size=(32, 32),h=[64] it's $x $(touch executed)";

#[test]
fn an_odd_dir_makes_an_exact_round_trip_and_nothing_is_executed() {
    for backend in [
        Backend::RsyncOverSsh(Sshd::start()),
        Backend::RsyncDaemon(RsyncDaemon::start()),
        Backend::Template(tempdir().unwrap()),
    ] {
        let (first, second) = (backend.new_machine(), backend.new_machine());
        for file in ["checkpoint-1/model.safetensors", "train.log"] {
            first.write(format!("{ODD}/{ODD}/{file}"), file);
        }
        first.write(format!("{ODD}/{ODD}/checkpoint-1/trainer_state.json"), "{}");
        for machine in [&first, &second] {
            let run = ["run", ODD, &backend.uri(), "--", "true"];
            machine.ckptsync(run).succeeds();
            let files = digests(&machine.path(""));
            assert!(!files.keys().any(|path| path.ends_with("executed")));
        }
        let listed = second.checkpoints(&backend.uri());
        assert_eq!(listed[0].name, format!("{ODD}/checkpoint-1"));
        assert_eq!(digests(&second.path(ODD)), digests(&first.path(ODD)));
    }
}
