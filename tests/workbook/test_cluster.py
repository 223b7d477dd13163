"""Processes that share a results folder: the tasks of examples/slurm.sh, and the workers of `jobs`."""

import os
import re
import signal
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import pytest

from cliora.evaluation import read_results

SCRIPT = Path(__file__).parents[2] / "examples" / "slurm.sh"
# In the place of sbatch and of the last job's command: it notes its arguments.
NOTING = """#!/bin/sh
{ printf '%s\\t' "$@"; echo; } >> "$0.calls"
echo '41;cluster'
"""
# A user's file. It takes the disk's locks away, as NFS may, and stops the doomed task in the middle of its warm start.
SYSTEMS = """
import errno, fcntl, os, pathlib, time
from cliora.systems import SYSTEMS

def flock(*_):
    raise OSError(errno.ENOLCK, "No locks available")

def replace(self, target, replace=pathlib.Path.replace):
    replace(self, target)
    if target.name == "state.safetensors" and "DOOMED" in os.environ:
        pathlib.Path(os.environ["DOOMED"]).touch()
        time.sleep(600)

if "SLURM_ARRAY_TASK_ID" in os.environ:
    fcntl.flock, pathlib.Path.replace = flock, replace
weak = SYSTEMS["cliora"].vary("weak", gamma=0.1)
"""


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.skipif(sys.platform == "win32", reason="runs bash")
def test_a_job_array_with_a_killed_task_loses_no_row_and_trains_nothing_twice(study, scenes, tmp_path):
    for name in ("sbatch", "cliora"):
        (tmp_path / name).write_text(NOTING)
        (tmp_path / name).chmod(0o755)
    (tmp_path / "mine.py").write_text(SYSTEMS)
    given = {"data": scenes, "out": tmp_path / "our runs", "preset": "quick", "word_vectors": "contexts", "dim": 8}
    given |= {"max_length": 40, "device": "cpu", "diora_epochs": 3, "cliora_epochs": 1}
    given |= {"seeds": "0,1", "ablations": "", "systems": tmp_path / "mine.py"}
    words = [str(word) for pair in given.items() for word in ("-p", *pair)]
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path}

    def calls(name):
        return [line.split("\t")[:-1] for line in (tmp_path / f"{name}.calls").read_text().splitlines()]

    def start(task, **variables):
        with (tmp_path / f"{task}.log").open("a") as log:
            own = environment | variables | {"SLURM_ARRAY_TASK_ID": str(task)}
            processes.append(subprocess.Popen(array[2:], env=own, stderr=log, start_new_session=True))
        return processes[-1]

    subprocess.run([SCRIPT, *words], env=environment, check=True)
    (array, last), processes = calls("sbatch"), []
    assert array[1] == "--array=0-3" and last[0] == "--dependency=afterok:41"
    try:
        doomed = start(0, DOOMED=str(tmp_path / "stopped"))
        wait_for((tmp_path / "stopped").exists, doomed)
        tasks = [start(task) for task in (1, 2, 3)]
        wait_for(lambda: re.search(r"diora-seed0.*waiting", (tmp_path / "2.log").read_text()), tasks[1])
        os.killpg(doomed.pid, signal.SIGKILL)
        doomed.wait()
        statuses = [task.wait(300) for task in (*tasks, start(0))]
    finally:
        for process in processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    log = "".join(path.read_text() for path in tmp_path.glob("*.log"))
    assert statuses == [0] * 4, log
    epochs = re.findall(r"diora, seed (\d): epoch (\d)", log)
    assert len(epochs) == len(set(epochs)) and {*product("01", "23")} <= {*epochs}, log

    results = read_results(given["out"])
    assert len(results.groupby(["system", "variant", "seed"])) == 6
    assert not results.duplicated(["system", "variant", "split", "seed", "metric"]).any()
    assert not (given["out"] / "earlier").exists() and len(list(given["out"].glob("models/*.safetensors"))) == 6
    whole = study(**given)
    assert all(whole.is_trained(name, seed) for name in ("cliora", "weak") for seed in (0, 1))
    whole.train("cliora", "weak")
    assert read_results(given["out"]).equals(results)

    subprocess.run(last[2:], env=environment, check=True)
    assert calls("cliora") == [["run", "ablations", "figures", *words]]


def test_a_worker_keeps_its_launchers_pipe_to_itself_and_ends_with_it():
    code = """if True:
        import subprocess, sys, time
        from cliora.workbook.worker import exit_with_parent

        exit_with_parent()
        subprocess.run([sys.executable, "-c", "import sys; print(len(sys.stdin.read()))"], timeout=20)
        time.sleep(600)
    """
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        assert worker.stdout.readline().strip() == b"0" and worker.poll() is None
        worker.stdin.close()
        assert worker.wait(60) == 1
