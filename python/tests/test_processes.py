import signal
import socket
import subprocess
import threading

import ckptsync
import pytest
import torch
from helpers import MIB, cli, commit, names, noise, read, run, script, started


@pytest.fixture
def silent_server(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(120)
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        yield server


def test_it_imports_no_other_package():
    check = """
        import sys
        before = set(sys.modules)
        import ckptsync
        new = {it.split(".")[0] for it in set(sys.modules) - before}
        assert new - set(sys.stdlib_module_names) == {"ckptsync"}, new
    """
    run(*script(check))


def test_ctrl_c_interrupts_a_call_that_waits(uri, silent_server):
    waiter = f"""
        import ckptsync, signal
        # A job in a shell's background inherits SIGINT as ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        ckptsync.Store({uri!r}, timeout=3600).newest()
    """
    command = script(waiter)
    with started(*command, stderr=subprocess.PIPE) as process, silent_server.accept()[0]:
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=120)[1]


def test_other_threads_run_while_a_call_waits(uri, silent_server):
    def refuse():
        while connection := silent_server.accept()[0]:
            with connection:
                if not connection.recv(65536):
                    return
                connection.sendall(
                    b"HTTP/1.1 403 \r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
                )

    # The answer comes from a Python thread, which could not run if the call held the GIL.
    server = threading.Thread(target=refuse)
    server.start()
    try:
        with pytest.raises(ckptsync.DeniedError):
            ckptsync.Store(uri).newest()
    finally:
        socket.create_connection(silent_server.getsockname()).close()
        server.join()


def test_the_last_background_commit_is_made_before_python_exits(store, uri, layout):
    saver = f"""
        import ckptsync, random
        with ckptsync.Store({uri!r}, layout={layout!r}).begin("step_1", background=True) as save:
            save.open("data").write(random.Random(0).randbytes(40 << 20))
    """
    run(*script(saver))
    assert read(store.newest()) == noise(40 * MIB)


def test_a_callback_and_a_thread_that_outlives_the_main_one_can_save(store, uri):
    saver = f"""
        import ckptsync, threading
        store = ckptsync.Store({uri!r})
        def save(name, then=None):
            with store.begin(name, background=True) as save:
                save.open("data").write(b"weights")
                save.future.add_done_callback(lambda _: then and then())
        def later():
            threading.main_thread().join()
            save("step_3")
        done = threading.Event()
        save("step_1", lambda: save("step_2", done.set))
        done.wait()
        threading.Thread(target=later).start()
    """
    run(*script(saver))
    assert names(store) == ["step_1", "step_2", "step_3"]


def test_a_killed_save_is_not_listed_and_the_next_one_works(store, uri, layout):
    saver = f"""
        import ckptsync, os, random
        with ckptsync.Store({uri!r}, layout={layout!r}, memory="32MiB").begin("step_1") as save:
            save.open("data").write(random.randbytes(100 << 20))
            os.kill(os.getpid(), 9)
    """
    assert subprocess.run(script(saver)).returncode == -9
    assert store.newest() is None
    commit(store, "step_2")
    assert names(store) == ["step_2"]
    cli("verify", uri)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_workers_of_a_data_loader_read_while_the_parent_saves(store):
    data = noise(10 * MIB)
    inherited = commit(store, "step_1", {"data": data}).open()
    assert inherited.read(5) == data[:5]

    class Bytes(torch.utils.data.Dataset):
        def __len__(self):
            return 5

        def __getitem__(self, index):
            inherited.seek(index * 2 * MIB)
            return inherited.read(1)[0], store.newest().step

    with store.begin("step_2") as save, save.open("data") as file:
        file.write(data)
        loader = torch.utils.data.DataLoader(
            Bytes(), batch_size=None, num_workers=2, multiprocessing_context="fork"
        )
        assert [tuple(it) for it in loader] == [(data[it * 2 * MIB], 1) for it in range(5)]
        file.write(data)
    assert read(store.newest()) == data * 2
    assert inherited.read() == data[5:]
