import signal
import subprocess
from pathlib import Path

import ckptsync
from helpers import BINARY, cli, names, read, script


def test_a_script_shares_the_store_with_its_wrapper(store, uri, layout):
    trainer = f"""
        import ckptsync, pathlib, time
        store = ckptsync.Store({uri!r}, layout={layout!r})
        newest = store.newest()
        first = 1 if newest is None else newest.step + 1
        for step in range(first, first + 4):
            if step % 2:
                folder = pathlib.Path(f"out/checkpoint-{{step}}")
                folder.mkdir()
                (folder / "state").write_text(str(step))
                (folder / "DONE").touch()
                while getattr(store.newest(), "step", None) != step:
                    time.sleep(0.05)
            else:
                with store.begin(f"checkpoint-{{step}}") as save:
                    save.open("state").write(str(step).encode())
                    save.open("DONE")
            with open("out/train.log", "a") as log:
                print(step, file=log)
    """
    for disk in ["first", "second"]:
        options = ["--marker", "DONE", "--layout", layout, "--keep", "3"]
        ended = cli("run", "out", uri, *options, "--", *script(trainer))
        assert "warning" not in ended.stderr
        Path("out").rename(disk)
        Path(".out.ckptsync").rename(f"{disk}-work")
    assert names(store)[-3:] == [f"checkpoint-{it}" for it in (6, 7, 8)]
    assert read(store.newest(), "state") == b"8"
    assert Path("second/train.log").read_text().split() == [str(it) for it in range(1, 9)]
    cli("verify", uri)


def test_a_script_that_only_streams_keeps_its_logs(uri):
    trainer = f"""
        import ckptsync
        store = ckptsync.Store({uri!r}, keep=1)
        step = getattr(store.newest(), "step", 0) + 1
        with open("out/train.log", "a") as log:
            print(step, file=log)
        with store.begin(f"step_{{step}}") as save:
            save.open("state").write(b"weights")
    """
    for disk in ["first", "second", "third"]:
        ended = cli("run", "out", uri, "--", *script(trainer))
        assert "has no tree" not in ended.stderr
        Path("out").rename(disk)
        Path(".out.ckptsync").rename(f"{disk}-work")
    assert Path("third/train.log").read_text().split() == ["1", "2", "3"]
    assert names(ckptsync.Store(uri)) == ["step_3"]
    assert "step 3 is safe as step_3" in ended.stderr


def test_a_plain_loop_saves_its_last_step_on_sigterm(uri):
    loop = f"""
        import ckptsync, itertools, os, signal, time
        store = ckptsync.Store({uri!r})
        for step in itertools.count(1):
            time.sleep(0.01)
            if ckptsync.should_save(step):
                with store.begin(f"step_{{step}}", background=True) as save:
                    save.open("state").write(b"weights")
            if step == 5:
                os.kill(os.getpid(), signal.SIGTERM)
    """
    command = [BINARY, "run", "out", uri, "--save-on-preemption", "--cloud=none", "--"]
    assert subprocess.run(command + script(loop)).returncode == 128 + signal.SIGTERM
    assert names(ckptsync.Store(uri)) == ["step_6"]


def test_should_save_is_false_without_a_wrapper():
    assert not ckptsync.should_save(1)
