"""Training in other processes: parallel jobs, or one run on several devices. Forking a kernel is not safe."""

import os
import shlex
import socket
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import cloudpickle
import torch

from cliora.errors import ClioraError
from cliora.progress import log
from cliora.storage import atomic, claim, fingerprint
from cliora.workbook.run import Run

WATCH_PARENT = "CLIORA_WORKER_EXITS_WITH_STDIN"
_WORKER = ["-m", "cliora.workbook.worker"]


def in_parallel(task: Any, runs: Sequence[Run]) -> None:
    """Start `jobs` workers, which take the runs that no other process has claimed."""
    jobs = min(task.settings.jobs, len(runs))
    gpus = torch.cuda.device_count() if task.device == torch.device("cuda") else 0
    devices = [f"cuda:{job % gpus}" if gpus else task.settings.device for job in range(jobs)]
    _supervise([[sys.executable, *_WORKER, str(_write_job(task, runs, device))] for device in devices], jobs)


def under_torchrun(task: Any, run: Run) -> None:
    """Train one run with `processes` processes on this machine, and any that join from others."""
    settings = task.settings
    with claim(run.model_path):
        if not run.model_path.exists():
            options = [*shlex.split(settings.torchrun), f"--nproc-per-node={settings.processes}"]
            arguments = [*options, *_WORKER, str(_write_job(task, [run], settings.device))]
            environment = {}
            if "--standalone" in options:  # stay on the loopback interface: a laptop's own name may not resolve
                arguments.insert(0, "--local-addr=127.0.0.1")
                environment["GLOO_SOCKET_IFNAME"] = socket.if_nameindex()[0][1]
            else:
                log.info("on each other machine, run: %s", shlex.join(["torchrun", *arguments]))
            _supervise([[sys.executable, "-m", "torch.distributed.run", *arguments]], settings.processes, **environment)


def _write_job(task: Any, runs: Sequence[Run], device: str) -> Path:
    """cloudpickle carries a class that only a notebook's cell defines."""
    settings = task.settings.replace(device=device)
    place = cloudpickle.dumps((Path.cwd(), sys.path, type(task), settings))
    job = place + cloudpickle.dumps([(run.system, run.seed, run.settings, run.identity) for run in runs])
    with atomic(path := settings.artefact_folder / "jobs" / f"{fingerprint(job.hex())}.pickle") as temporary:
        temporary.write_bytes(job)
    return path.resolve()


def _supervise(commands: list[list[str]], workers: int, **variables: str) -> None:
    """Run the commands at once, share the cores among `workers`, relay the output, and stop all if one fails."""
    threads = str(max(torch.get_num_threads() // workers, 1))
    environment = variables | os.environ | {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads, WATCH_PARENT: "1"}
    environment["PYTHONIOENCODING"] = "utf-8"
    pipe, merged = subprocess.PIPE, subprocess.STDOUT
    processes = [
        subprocess.Popen(
            command, env=environment, stdin=pipe, stdout=pipe, stderr=merged, encoding="utf-8", errors="replace"
        )
        for command in commands
    ]
    with ThreadPoolExecutor(len(processes)) as pool:
        try:
            for finished in as_completed([pool.submit(_relay, process) for process in processes]):
                finished.result()
        finally:
            for process in processes:
                process.terminate()


def _relay(process: "subprocess.Popen[str]") -> None:
    cause = None
    with process:
        for line in process.stdout or ():
            if line.startswith("error: "):
                cause = line.removeprefix("error: ").strip()
            elif cause is None:
                log.info("%s", line.rstrip())
        process.wait()  # before its standard input closes, which would stop it
    if process.returncode:
        raise ClioraError(cause or f"a training process ended with status {process.returncode}; see its output")
