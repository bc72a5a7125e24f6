//! A run that starts on a store where another is alive.

use super::steps;
use crate::machine::Machine;

#[test]
fn it_names_the_host_that_it_takes_over_from_unless_it_is_exclusive() {
    let machine = Machine::new();
    let first = machine.start(
        "",
        "hf(10); commits(1); wait_for('go'); hf(20); commits(2); wait_for('end')",
    );
    machine.wait_until_running();
    let host = machine.json("status store")[0]["host"].clone();
    let (second, host) = (machine.neighbour(), host.as_str().unwrap());
    let refused = second.run("--exclusive", "Path('trained').touch()");
    assert!(refused.status != 0 && !second.has("trained"));
    refused.says(host);
    machine.touch("go");
    first.logged("saved checkpoint-20");

    let ended = second.run("", "hf(30)").with_status(0);
    ended.says("taking over").says(host);
    machine.touch("end");
    first.end();
    assert_eq!(machine.stored(), steps(&[10, 20, 30]));
    assert_eq!(machine.json("status store")[0]["state"], "finished");
    let alone = second.run("--exclusive", "pass").with_status(0);
    assert!(!alone.log.contains("taking over"), "{}", alone.log);
}
