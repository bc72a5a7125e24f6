import contextlib
import os
import socket
from pathlib import Path

import psutil
import pytest
from job import Job


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    """Ray listens on every interface, and may probe the metadata addresses of clouds."""
    interfaces = {
        name
        for name, addresses in psutil.net_if_addrs().items()
        if any(address.family in (socket.AF_INET, socket.AF_INET6) for address in addresses)
    }
    if interfaces != {"lo"}:
        pytest.exit("these tests need a network of their own: use scripts/test-trainers", 2)


@pytest.fixture
def job(tmp_path):
    with contextlib.closing(Job(Path(os.environ["CKPTSYNC_BIN"]), tmp_path)) as job:
        yield job
