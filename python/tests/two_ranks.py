"""Each rank has half of one tensor. Arguments: RANK URI LAYOUT.

It saves step 1 and loads it again. Rank 1 then dies in the middle of the save of step 2.
"""

import os
import sys

import ckptsync
import torch
import torch.distributed as distributed
import torch.distributed.checkpoint as dcp
from ckptsync.dcp import StorageReader, StorageWriter
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

rank, uri, layout = int(sys.argv[1]), *sys.argv[2:]
distributed.init_process_group("gloo", f"file://{os.getcwd()}/meeting", rank=rank, world_size=2)
store, mesh = ckptsync.Store(uri, layout=layout, memory="32MiB"), init_device_mesh("cpu", (2,))


def state(seed):
    whole = torch.randn(4, 6_000_000, generator=torch.Generator().manual_seed(seed))
    return {name: distribute_tensor(it, mesh, [Shard(0)]) for name, it in zip("abcd", whole)}


class Dying(dcp.DefaultSavePlanner):
    def resolve_data(self, item):
        if rank == 1 and item.index.fqn == "d":
            os.kill(os.getpid(), 9)
        return super().resolve_data(item)


dcp.async_save(state(1), storage_writer=StorageWriter(store, "step_1")).result()
loaded = state(0)
dcp.load(loaded, storage_reader=StorageReader(store.newest()))
assert torch.equal(loaded["c"].to_local(), state(1)["c"].to_local())
print("loaded", flush=True)
dcp.save(state(2), storage_writer=StorageWriter(store, "step_2"), planner=Dying())
