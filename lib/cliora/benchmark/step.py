"""The time and memory of the trainer's own step. Needs only torch and numpy.

Each composition is measured in a new process, so that its peak memory is its own.
"""

import ctypes
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from cliora import kernels
from cliora.chart import Backend
from cliora.errors import ClioraError
from cliora.models import FORMULATIONS, Batch, Cliora, ModelConfig
from cliora.progress import log
from cliora.training.distributed import pick_device
from cliora.training.schedule import Schedule
from cliora.training.step import Stepper, check_options

COMPOSITIONS = ("per_split", "pooled")
_WARM_UP = 2  # steps
WORDS, WORD_DIM, REGIONS, FEATURES, _NEGATIVES = 10_000, 384, 36, 2048, 100


def benchmark_step(
    length: int, batch: int, dim: int, device: str, steps: int, bf16: bool, backend: Backend
) -> dict[str, Any]:
    """T, and each composition's median step and peak memory."""
    chosen = pick_device(device)
    check_options(chosen, 1, bf16)
    setup = {"length": length, "batch": batch, "dim": dim, "device": str(chosen), "steps": steps, "bf16": bf16}
    setup |= {"backend": path_of(backend, chosen), "threads": torch.get_num_threads()}
    measured = {}
    for composition in COMPOSITIONS:
        log.info("timing %s", composition)
        command = [sys.executable, "-m", __name__, json.dumps(setup | {"composition": composition})]
        child = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        if child.returncode:
            raise ClioraError(f"the {composition} step ended with status {child.returncode}; is memory short?")
        measured[composition] = json.loads(child.stdout)
    # The textbook chart's matrix products, forward and backward, at this machine's speed.
    flops = statistics.median(rate for figures in measured.values() for rate in figures["flops"])
    yardstick = 12 * dim**2 * batch * (length**3 - length) / flops
    return setup | {
        "torch": torch.__version__,
        "matmul_gflops": flops / 1e9,
        "T_seconds": yardstick,
        "step_seconds": {name: figures["seconds"] for name, figures in measured.items()},
        "step_over_T": {name: figures["seconds"] / yardstick for name, figures in measured.items()},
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


def _measure(setup: dict[str, Any]) -> dict[str, Any]:
    device = pick_device(setup["device"])
    torch.set_num_threads(setup["threads"])
    torch.manual_seed(0)
    formulation = replace(FORMULATIONS["default"], composition=setup["composition"])
    sizes = {"vocabulary_size": WORDS, "word_dim": WORD_DIM, "dim": setup["dim"], "feature_dim": FEATURES}
    model = Cliora(ModelConfig(formulation=formulation, **sizes)).to(device)
    model.chart.backend = "torch" if setup["backend"] == "torch" else "auto"
    schedule = Schedule(epochs=1, rate=1e-5, bf16=setup["bf16"])
    stepper = Stepper(model, schedule)
    batch = Batch(
        torch.randint(WORDS, (setup["batch"], setup["length"])),
        torch.randperm(WORDS)[:_NEGATIVES],
        torch.randn(setup["batch"], REGIONS, FEATURES),
    )
    a, b, product = (torch.randn(rows, 400, device=device) for rows in (8192, 400, 8192))
    repeats = 25 if device.type == "cpu" else 1000  # long enough to feel a shared machine as a step does
    seconds, flops = [], []
    for _ in range(_WARM_UP + setup["steps"]):  # the product is timed between steps, under the same conditions
        seconds.append(timed(lambda: stepper(batch), device))
        products = timed(lambda: [torch.mm(a, b, out=product) for _ in range(repeats)], device)
        flops.append(repeats * 2 * 8192 * 400 * 400 / products)
    return {"seconds": statistics.median(seconds[_WARM_UP:]), "flops": flops[_WARM_UP:], "peak_mb": peak_mb(device)}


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
