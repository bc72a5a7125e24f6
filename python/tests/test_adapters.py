import subprocess
import sys
from pathlib import Path

import ckptsync
import lightning
import pytest
import torch
import torch.distributed.checkpoint as dcp
from ckptsync.dcp import StorageReader, StorageWriter
from ckptsync.lightning import CheckpointIO
from helpers import cli, names, started
from lightning.pytorch.callbacks import ModelCheckpoint

pytestmark = pytest.mark.filterwarnings("ignore")


def test_two_ranks_make_one_commit_and_none_if_a_rank_is_killed(store, uri, layout, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    command = [sys.executable, Path(__file__).with_name("two_ranks.py")]
    pipe = {"stdout": subprocess.PIPE}
    with (
        started(*command, "0", uri, layout, **pipe) as first,
        started(*command, "1", uri, layout, **pipe) as second,
    ):
        assert [it.communicate()[0] for it in (first, second)] == ["loaded\n"] * 2
        assert (first.returncode != 0, second.returncode) == (True, -9)
    assert names(store) == ["step_1"]
    assert set(store.newest().files()) == {".metadata", "__0_0.distcp", "__1_0.distcp"}

    # One process reads both halves, from the store and from a restored folder.
    expected = torch.randn(4, 6_000_000, generator=torch.Generator().manual_seed(1))[3]
    cli("restore", uri, "out")
    for reader in [StorageReader(store.newest()), dcp.FileSystemReader("out/step_1")]:
        state = {"d": torch.zeros(6_000_000)}
        dcp.load(state, storage_reader=reader)
        assert torch.equal(state["d"], expected)


def test_a_folder_that_pytorch_has_saved_loads_from_the_store(store):
    dcp.save({"a": torch.arange(9), "epoch": 3}, checkpoint_id="step_4")
    state = {"a": torch.zeros(9, dtype=torch.int64), "epoch": 0}
    dcp.load(state, storage_reader=StorageReader(store.save("step_4")))
    assert (state["a"].tolist(), state["epoch"]) == (list(range(9)), 3)


def test_a_distributed_save_has_metrics_and_retention(uri):
    store = ckptsync.Store(uri, keep=2, best="min-loss")
    for step, loss in [(1, 0.25), (2, 0.75), (3, 0.5)]:
        writer = StorageWriter(store, f"step_{step}", metrics={"loss": loss})
        dcp.save({"a": torch.ones(3)}, storage_writer=writer)
    assert names(store) == ["step_1", "step_3"]


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def training_step(self, batch, index):
        self.log("error", abs(self.current_epoch - 1.0))
        return ((self.weight - batch) ** 2).sum()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.1)


def fit(store, epochs, *callbacks):
    io, model = CheckpointIO(store), Model()
    trainer = lightning.Trainer(
        max_epochs=epochs,
        plugins=[io],
        callbacks=[*callbacks]
        or [ModelCheckpoint("best", monitor="error"), ModelCheckpoint("out")],
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(model, torch.utils.data.DataLoader([1.0, 2.0]), ckpt_path=io.newest())
    trainer.save_checkpoint("export.ckpt", weights_only=True)
    return model.weight.item()


def test_lightning_resumes_from_the_store_and_writes_no_file(uri):
    store = ckptsync.Store(uri)
    fit(store, epochs=3)
    assert fit(store, epochs=5) == fit(ckptsync.Store(f"{uri}-uninterrupted"), epochs=5)
    assert names(store)[0] == "best/epoch=1-step=4.ckpt"
    assert names(store)[-2:] == ["out/epoch=4-step=10.ckpt", "export.ckpt"]
    assert (store.best("min-error").step, store.newest().step) == (4, 10)
    assert not list(Path().rglob("*.ckpt"))


def test_lightning_does_not_replace_a_checkpoint_with_a_worse_one_of_its_name(uri):
    store = ckptsync.Store(uri)
    fit(store, 3, ModelCheckpoint("out", "best", monitor="error", save_top_k=3))
    assert [it.metrics.get("error") for it in store.checkpoints()] == [0, 1, None]


def test_lightning_loads_a_file_that_only_the_disk_has(uri):
    store = ckptsync.Store(uri)
    io = CheckpointIO(store)
    io.save_checkpoint({"global_step": 1}, "last.ckpt")
    Path("other").mkdir()
    torch.save({"global_step": 2}, "other/last.ckpt")
    assert io.load_checkpoint("other/last.ckpt") == {"global_step": 2}


def test_the_id_of_a_distributed_save_is_its_name(uri):
    store = ckptsync.Store(uri)
    dcp.save({"a": torch.ones(3)}, checkpoint_id="step_9", storage_writer=StorageWriter(store, "x"))
    assert (store.newest().name, store.newest().step) == ("step_9", 9)
