"""`scripts/test --test python` starts MinIO, and runs these tests with its address and keys."""

import os
import uuid

import ckptsync
import pytest


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    assert os.environ["AWS_ENDPOINT_URL"].startswith("http://127.0.0.1:")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def uri():
    return f"s3://checkpoints/{uuid.uuid4().hex}"


@pytest.fixture(params=["plain", "packed"])
def layout(request):
    return request.param


@pytest.fixture
def store(uri, layout):
    return ckptsync.Store(uri, layout=layout)
