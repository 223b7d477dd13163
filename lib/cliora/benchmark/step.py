"""The time and memory of the trainer's own step. Needs only torch and numpy.

Each model is measured in a new process, so that its peak memory is its own.
"""

import ctypes
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from cliora import kernels
from cliora.benchmark.textbook import TextbookChart
from cliora.chart import Backend
from cliora.errors import ClioraError
from cliora.models import FORMULATIONS, Batch, Cliora, ModelConfig
from cliora.plus import ClioraPlus, PlusConfig
from cliora.progress import log
from cliora.training.distributed import pick_device
from cliora.training.schedule import Schedule
from cliora.training.step import Stepper, check_options

_WARM_UP = 2  # steps
_NAMES = 100  # that a detector gives regions
WORDS, WORD_DIM, REGIONS, FEATURES, _NEGATIVES = 10_000, 384, 36, 2048, 100


def benchmark_step(
    length: int, batch: int, dim: int, device: str, steps: int, bf16: bool, backend: Backend, models: Sequence[str]
) -> dict[str, Any]:
    """T, and the median step and the peak memory of each of `models`."""
    chosen = pick_device(device)
    check_options(chosen, 1, bf16)
    setup = {"length": length, "batch": batch, "dim": dim, "device": str(chosen), "steps": steps, "bf16": bf16}
    setup |= {"backend": path_of(backend, chosen), "threads": torch.get_num_threads()}
    measured = {}
    for name in dict.fromkeys(models):
        log.info("timing %s", name)
        command = [sys.executable, "-m", __name__, json.dumps(setup | {"model": name})]
        child = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        if child.returncode:
            raise ClioraError(f"the {name} step ended with status {child.returncode}; is memory short?")
        measured[name] = json.loads(child.stdout)
    # The textbook chart's matrix products, forward and backward, at this machine's speed.
    flops = statistics.median(rate for figures in measured.values() for rate in figures["flops"])
    yardstick = 12 * dim**2 * batch * (length**3 - length) / flops
    return setup | {
        "torch": torch.__version__,
        "matmul_gflops": flops / 1e9,
        "T_seconds": yardstick,
        "step_seconds": {name: figures["seconds"] for name, figures in measured.items()},
        "step_over_T": {name: figures["seconds"] / yardstick for name, figures in measured.items()},
        "losses": {name: figures["losses"] for name, figures in measured.items()},
        "peak_mb": {name: figures["peak_mb"] for name, figures in measured.items()},
    }


def path_of(backend: Backend, device: torch.device) -> str:
    return "numba" if kernels.are_used(backend, torch.empty(0, device=device)) else "torch"


def timed(action: Callable[[], object], device: torch.device) -> float:
    """Seconds until the device has finished `action`."""
    synchronise = getattr(torch, device.type).synchronize
    synchronise()
    started = time.perf_counter()
    action()
    synchronise()
    return time.perf_counter() - started


def _model(name: str, dim: int) -> Cliora:
    sizes: dict[str, Any] = {"vocabulary_size": WORDS, "word_dim": WORD_DIM, "dim": dim, "feature_dim": FEATURES}
    if name == "cliora_plus":
        return ClioraPlus(PlusConfig(**sizes))
    formulation = replace(FORMULATIONS["default"], composition="pooled" if name == "pooled" else "per_split")
    model = Cliora(ModelConfig(formulation=formulation, **sizes))
    if name == "textbook":
        plain = TextbookChart(dim, "per_split", backend="torch")
        plain.load_state_dict(model.chart.state_dict())
        model.chart = plain
    return model


def _random_batch(size: int, length: int) -> Batch:
    return Batch(
        torch.randint(WORDS, (size, length)),
        torch.randperm(WORDS)[:_NEGATIVES],
        torch.randn(size, REGIONS, FEATURES),
        boxes=100 * torch.rand(size, REGIONS, 2, 2).cumsum(2).flatten(2),
        labels=torch.randint(_NAMES, (size, REGIONS)),
    )


def _measure(setup: dict[str, Any]) -> dict[str, Any]:
    device = pick_device(setup["device"])
    torch.set_num_threads(setup["threads"])
    torch.manual_seed(0)
    batch = _random_batch(setup["batch"], setup["length"])
    model = _model(setup["model"], setup["dim"]).to(device)
    if setup["backend"] == "torch":
        model.chart.backend = "torch"
    with torch.no_grad():
        model.eval().estimate([batch, _random_batch(setup["batch"], setup["length"])])  # the teacher
    averaging = 0.995 if isinstance(model, ClioraPlus) else 0.0
    stepper = Stepper(model, Schedule(epochs=1, rate=1e-5, bf16=setup["bf16"], averaging=averaging))
    a, b, product = (torch.randn(rows, 400, device=device) for rows in (8192, 400, 8192))
    repeats = 25 if device.type == "cpu" else 1000  # long enough to feel a shared machine as a step does
    seconds, flops, losses = [], [], []
    for _ in range(_WARM_UP + setup["steps"]):  # the product is timed between steps, under the same conditions
        seconds.append(timed(lambda: losses.append(stepper(batch)), device))
        products = timed(lambda: [torch.mm(a, b, out=product) for _ in range(repeats)], device)
        flops.append(repeats * 2 * 8192 * 400 * 400 / products)
    figures = {"seconds": statistics.median(seconds[_WARM_UP:]), "flops": flops[_WARM_UP:], "peak_mb": peak_mb(device)}
    return figures | {"losses": [*losses[-1].parts]}


def peak_mb(device: torch.device) -> float:
    """On CUDA, the most memory that tensors have held. Elsewhere, the whole process's peak resident size."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e6
    if sys.platform == "linux":  # there, getrusage would also count the peak of the process that started us
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    if sys.platform == "win32":
        counters, kernel = (ctypes.c_size_t * 9)(), ctypes.windll.kernel32  # PROCESS_MEMORY_COUNTERS, on 64 bits
        kernel.K32GetProcessMemoryInfo(ctypes.c_void_p(-1), counters, ctypes.sizeof(counters))  # −1 is this process
        return counters[1] / 1e6  # PeakWorkingSetSize
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


if __name__ == "__main__":
    print(json.dumps(_measure(json.loads(sys.argv[1]))))
