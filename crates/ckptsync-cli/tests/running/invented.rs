//! Layouts that no real trainer has and that no rule was written for, with no flag but `--keep`.

use crate::machine::Machine;

/// `layout` defines `save(step)`, a generator that yields between its writes, and `load()`, which
/// returns the step that DIR and `RESUME_PATH` give. The trainer is killed within its fourth save, and
/// then within its sixth on another machine.
fn assert_resumes(layout: &str) {
    let train = |from: u32, to: u32| {
        format!(
            "{layout}
        assert {from} == 0 or load() == {from}, (RESUME_PATH, listing())
        for step in range({from} + 1, {to} + 1):
            saved = log().count('ckptsync: saved ')
            for _ in save(step): time.sleep(0.2)
            commits(saved + 1)
        next(save({to} + 1)); die()"
        )
    };
    let machine = Machine::new();
    machine.run("--keep 1", &train(0, 3)).with_status(137);
    let second = machine.neighbour();
    second.run("--keep 1", &train(3, 5)).with_status(137);
    let check = format!("{layout}\nassert load() == 5, (RESUME_PATH, listing())");
    machine.after_restart(&check);
    second.run("--keep 1", &check).with_status(0);
}

#[test]
fn a_sampler_with_a_folder_for_each_sweep_and_a_head_file() {
    assert_resumes(
        "
        def save(step):
            write(f'chain/sweep@{step}/theta.f64', blob(step, 9000)); yield
            write(f'chain/sweep@{step}/rng.seed', blob(step, 32)); yield
            write('chain/HEAD', f'sweep@{step}'.encode())
            shutil.rmtree(OUT / f'chain/sweep@{step - 2}', ignore_errors=True)
        def load():
            head = (OUT / 'chain/HEAD').read_text()
            assert RESUME == head and (OUT / RESUME_PATH / 'rng.seed').exists()
            assert max(listing()).startswith(RESUME_PATH)
            return step_of(f'{RESUME_PATH}/theta.f64')",
    );
}

#[test]
fn two_slots_that_are_written_in_turn() {
    assert_resumes(
        "
        def save(step):
            slot = ['ping.mem', 'pong.mem'][step % 2]
            write(slot, blob(step, 9000)); yield
            write('which', slot.encode())
        def load():
            step = step_of((OUT / 'which').read_text())
            assert step_of(RESUME_PATH) == step
            assert sorted([step_of('ping.mem'), step_of('pong.mem')]) == [step - 1, step]
            return step",
    );
}

#[test]
fn a_genetic_algorithm_that_writes_only_text() {
    assert_resumes(
        "
        def save(step):
            write('island/state.txt', f'{step} genome\\n'.encode() * 500); yield
            write('island/generation', str(step).encode())
            with open(OUT / 'fitness', 'a') as history: print(step, 0.5, file=history)
        def load():
            step = int((OUT / 'island/generation').read_text())
            assert (OUT / 'island/state.txt').read_text().startswith(f'{step} ')
            assert RESUME_PATH.startswith('island')
            assert (OUT / 'fitness').read_text().count('\\n') == step
            return step",
    );
}

#[test]
fn names_that_are_times_with_a_sidecar_each() {
    assert_resumes(
        "
        def save(step):
            name = f'brain-20261231T10{step:02}00'
            write(f'{name}.nn', blob(step, 9000)); yield
            write(f'{name}.side', f'seen={step}'.encode())
            for old in sorted(OUT.glob('brain-*'))[:-4]: old.unlink()
        def load():
            assert len(listing()) == 4 and (OUT / RESUME_PATH).with_suffix('.side').exists()
            return step_of(RESUME_PATH)",
    );
}

#[test]
fn a_base_with_increments_that_are_all_needed() {
    assert_resumes(
        "
        def save(step):
            write('table.emb' if step == 1 else f'inc/{step:05}.emb', blob(step, 90_000 if step == 1 else 9000)); yield
            write('INDEX', json.dumps({'applied': step}).encode())
        def load():
            steps = [step_of(it) for it in listing() if it.endswith('.emb')]
            applied = json.loads((OUT / 'INDEX').read_text())['applied']
            assert sorted(steps) == list(range(1, applied + 1)) and step_of(RESUME_PATH) == applied
            return applied",
    );
}

#[test]
fn objects_that_are_named_after_their_hashes() {
    assert_resumes(
        "
        import hashlib
        def save(step):
            name = hashlib.sha1(blob(step)).hexdigest()
            write(f'objects/{name}', blob(step, 9000)); yield
            write('refs/tip', f'../objects/{name}'.encode())
        def load():
            step = step_of('refs/' + (OUT / 'refs/tip').read_text())
            assert step_of(RESUME_PATH) == step
            return step",
    );
}

#[test]
fn shards_that_are_rewritten_one_after_another() {
    assert_resumes(
        "
        def save(step):
            for piece in range(4):
                write(f'lattice/piece{piece}.w', blob(step, 9000)); yield
        def load():
            assert RESUME_PATH == 'lattice'
            (step,) = set(map(step_of, listing()))
            return step",
    );
}
