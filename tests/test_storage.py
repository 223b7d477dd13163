"""Claims, on the disks that clusters have."""

import errno
import subprocess
import sys
import threading
import time

import pytest

from cliora import ClioraError, storage
from cliora.storage import claim, ensure, write_text

fcntl = pytest.importorskip("fcntl")

ON_ANOTHER_NODE = """
import fcntl, pathlib, socket, sys
from cliora import storage

socket.gethostname, fcntl.flock = lambda: "another-node", lambda *_: None
storage._LEASE_SECONDS, storage._HEARTBEAT_SECONDS = 1.5, 0.05
with storage.claim(pathlib.Path(sys.argv[1])):
    print("held", flush=True)
    input()
"""


@pytest.fixture(params=[errno.ENOLCK, errno.ENOSYS, None], ids=["no lock daemon", "no flock", "locks of one node"])
def cluster_disk(request, monkeypatch):
    def flock(*_):
        if request.param:
            raise OSError(request.param, "no locks")

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(storage, "_LEASE_SECONDS", 1.5)
    monkeypatch.setattr(storage, "_HEARTBEAT_SECONDS", 0.05)


def test_a_file_is_made_once(cluster_disk, tmp_path):
    made = []

    def make(path):
        made.append(path)
        time.sleep(0.2)
        write_text(path, "whole")

    threads = [threading.Thread(target=ensure, args=(tmp_path / "model", make)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [path.read_text() for path in made] == ["whole"]


@pytest.mark.parametrize(("cluster_disk", "wait"), [(errno.ENOLCK, True), (None, False)], indirect=["cluster_disk"])
def test_another_nodes_claim_holds_until_it_is_killed(cluster_disk, wait, tmp_path):
    command = [sys.executable, "-c", ON_ANOTHER_NODE, path := tmp_path / "model"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        with claim(path, wait=False) as ours:
            assert not ours
        holder.kill()
        holder.wait()
    assert (tmp_path / ".model.lease").exists()
    with claim(path, wait=wait) as ours:
        assert ours


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ClioraError, match=r"cannot write to .*file: "), claim(tmp_path / "file" / "model"):
        pass
