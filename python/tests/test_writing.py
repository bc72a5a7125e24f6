import json
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ckptsync
import pytest
from helpers import MIB, cli, commit, names, noise, read, stored_objects

SIZES = [0, 1, 8 * MIB - 1, 8 * MIB, 8 * MIB + 1, 16 * MIB, 21 * MIB + 5]


def test_the_command_line_restores_what_python_streams(store, uri):
    files = {f"shards/{size}.bin": noise(size, size) for size in SIZES}
    saved = commit(store, "step_500", files, metrics={"loss": 1.8})
    assert (saved.step, saved.metrics, saved.size) == (500, {"loss": 1.8}, sum(SIZES))
    assert not os.listdir()

    cli("verify", uri)
    cli("restore", uri, "out")
    for path, data in files.items():
        assert Path("out/step_500", path).read_bytes() == data
        assert read(store.newest(), path) == data


def test_a_checkpoint_can_be_a_single_file(store):
    saved = commit(store, "model-7.pt", {None: b"weights"})
    assert (saved.step, saved.files(), read(saved)) == (7, {"model-7.pt": 7}, b"weights")
    assert saved.restore("out").read_bytes() == b"weights"


def test_an_exception_commits_nothing_and_leaves_no_bytes(store, uri):
    with pytest.raises(ZeroDivisionError), store.begin("step_1") as save:
        with save.open("whole") as file:
            file.write(noise(20 * MIB))
        save.open("half").write(noise(20 * MIB, 1))
        raise ZeroDivisionError
    assert isinstance(save.future.exception(), ZeroDivisionError)
    assert store.newest() is None
    assert sum(stored_objects(uri).values()) < 1000


def test_a_file_that_an_exception_has_cut_short_is_never_committed(store):
    with pytest.raises(ckptsync.InvalidError, match="half"), store.begin("step_1") as save:
        with pytest.raises(ZeroDivisionError), save.open("half") as file:
            file.write(b"the first half")
            raise ZeroDivisionError
        save.open("whole").write(b"all")
    assert names(store) == []


def test_a_save_without_files_is_refused(store):
    with pytest.raises(ckptsync.InvalidError, match="holds no file"), store.begin("step_1"):
        pass
    assert names(store) == []


def test_many_threads_and_open_files_share_the_smallest_budget(uri, layout):
    store = ckptsync.Store(uri, layout=layout, memory="32MiB")
    with store.begin("step_1") as save, ThreadPoolExecutor(8) as threads:
        files = [save.open(str(it)) for it in range(8)]
        for seed in range(2):
            list(threads.map(lambda file, seed=seed: file.write(noise(5 * MIB, seed)), files))
    assert read(store.newest(), "7") == noise(5 * MIB, 0) + noise(5 * MIB, 1)
    assert len(store.newest().files()) == 8


@pytest.mark.parametrize("path", ["../up", "a", "a/b", "line\nbreak", ".out.ckptsync/x"])
def test_a_bad_or_taken_path_is_refused_and_the_save_goes_on(store, path):
    with store.begin("step_1") as save:
        save.open("a").write(b"kept")
        with pytest.raises(ckptsync.InvalidError):
            save.open(path)
    assert store.newest().files() == {"a": 4}


def test_retention_keeps_the_best_the_milestones_the_pinned_and_the_newest(uri, layout, caplog):
    caplog.set_level(logging.INFO, "ckptsync")
    store = ckptsync.Store(uri, layout=layout, keep=2, best="min-loss", keep_every=4)
    for step, loss in enumerate([9, 1, 7, 8, 6, 5], 1):
        saved = commit(store, f"step_{step}", metrics={"loss": loss})
        if step == 1:
            saved.pin()
    assert names(store) == ["step_1", "step_2", "step_4", "step_6"]
    assert store.best().step == 2
    assert {"saved step_6", "removed step_5"} <= set(caplog.messages)
    cli("verify", uri)


def test_save_commits_a_folder_with_the_metrics_in_it(store):
    Path("checkpoint-3").mkdir()
    Path("checkpoint-3/metrics.json").write_text('{"loss": 0.5}')
    saved = store.save("checkpoint-3", metrics={"accuracy": 0.75})
    assert (saved.step, saved.metrics) == (3, {"loss": 0.5, "accuracy": 0.75})


def test_background_commits_are_made_in_order(store):
    Path("step_1").write_bytes(noise(9 * MIB))
    first = store.save("step_1", background=True)
    second = commit(store, "step_2", background=True)
    assert store.checkpoints() == [first.result(), second]


def test_a_failed_background_save_is_raised_by_its_future_and_logged(store, caplog):
    with pytest.raises(ckptsync.Error, match="absent"):
        store.save("absent", background=True).result()
    assert "the background save of" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": 0}, "keep"),
        ({"keep": -1}, "keep"),
        ({"best": "min-"}, "min-"),
        ({"layout": "zip"}, "zip"),
        ({"memory": "1MiB"}, "32MiB"),
        ({"timeout": -1}, "timeout"),
    ],
)
def test_a_bad_setting_is_refused_at_once(uri, options, message):
    with pytest.raises(ckptsync.InvalidError, match=message):
        ckptsync.Store(uri, **options)


def test_a_metric_that_is_no_number_is_refused_before_any_byte_is_written(store):
    with pytest.raises(ckptsync.InvalidError, match="'loss' is not a number"):
        store.begin("step_1", metrics={"loss": "low"})


def test_wrong_keys_are_a_typed_error_with_a_hint(uri, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(ckptsync.DeniedError) as raised:
        ckptsync.Store(uri).newest()
    assert raised.value.hint in str(raised.value)


def test_text_is_written_and_read_as_utf8_even_if_its_file_is_left_open(store):
    with store.begin("step_1") as save:
        file = save.open("config.json", "w")
        json.dump({"name": "é"}, file, ensure_ascii=False)
    assert read(store.newest()) == '{"name": "é"}'.encode()
    assert json.load(store.newest().open(mode="r")) == {"name": "é"}
    with pytest.raises(ckptsync.InvalidError, match="has ended"):
        save.open("late")


def test_a_save_without_a_with_statement_is_reported(store, caplog):
    save = store.begin("step_1")
    save.open("state").write(b"lost")
    del save
    assert "without a `with` statement" in caplog.text


def test_a_restore_keeps_what_was_in_its_way(store):
    Path("out/step_1").mkdir(parents=True)
    Path("out/step_1/mine").write_text("notes")
    commit(store, "step_1").restore("out")
    assert [it.read_text() for it in Path().glob(".*/set-aside/*/step_1/mine")] == ["notes"]
