use crate::{Machine, TWO_SAVES};

/// The cells of `ls`, without the id and the age.
fn table(machine: &Machine, options: &str) -> Vec<String> {
    let listed = machine
        .ckptsync(&format!("ls store {options}"))
        .with_status(0);
    let is_stable = |cell: &&str| !cell.is_empty() && !cell.ends_with(" s") && *cell != "AGE";
    let row = |line: &str| {
        let cells = line.split("  ").map(str::trim).skip(1).filter(is_stable);
        cells.collect::<Vec<_>>().join("|")
    };
    listed.stdout.lines().map(row).collect()
}

#[test]
fn the_newest_and_the_best_are_marked_and_a_tie_goes_to_the_newer() {
    let machine = Machine::new();
    machine.save(1, "--metric loss=0.25");
    machine.save(2, "--metric loss=0.25");
    machine.save(3, "--metric loss=nan");
    machine.save(4, "");
    assert_eq!(
        table(&machine, "--best min-loss"),
        [
            "NAME|STEP|loss|SIZE|NOTE",
            "step-1|1|0.25|4 B",
            "step-2|2|0.25|4 B|best",
            "step-3|3|NaN|4 B",
            "step-4|4|-|4 B|newest",
        ]
    );
    assert_eq!(
        table(&machine, "")[..2],
        ["NAME|STEP|SIZE|NOTE|METRICS", "step-1|1|4 B|loss 0.25"]
    );
    machine
        .ckptsync("ls store --best los")
        .says("no checkpoint has a value for los");
}

#[test]
fn the_score_of_the_last_commit_is_the_default() {
    let machine = Machine::new();
    machine
        .run("--marker DONE --best min-loss", TWO_SAVES)
        .with_status(0);
    assert_eq!(table(&machine, "")[2], "step-2|2|0.25|14 B|newest, best");
    machine.save(3, "--metric loss=0.3 --best loss");
    assert_eq!(table(&machine, "")[1], "step-1|1|0.5|13 B|best");
}
