"""Each fast path of a device against PyTorch's float32 on the CPU, through a few real training steps."""

import statistics
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from cliora.benchmark.step import path_of, timed
from cliora.models import FORMULATIONS, Batch, Cliora, ModelConfig
from cliora.progress import log
from cliora.training.distributed import pick_device
from cliora.training.schedule import Schedule
from cliora.training.step import Stepper, has_bf16

_STEPS, _WARM_UP = 7, 2
_DIMS = 64, 208  # one for each kind of kernel
_CAPTIONS, _LENGTH, _WORDS, _REGIONS, _FEATURES = 16, 10, 200, 12, 64
# For the losses, and for the change in the weights: in float32, and in bf16. Rounding switches a few ReLUs.
_TOLERANCES = {False: (1e-3, 0.05), True: (0.02, 0.25)}


def check_device(name: str) -> dict[str, Any]:
    """One row for each model and path. `ok` is whether every path ran as asked and stayed within its tolerance."""
    device, rows = pick_device(name), []
    models = [(composition, dim) for dim in _DIMS for composition in ("per_split", "pooled")]
    for composition, dim in models:
        model, batches = _problem(composition, dim)
        expected = _train(model, batches, torch.device("cpu"), "torch", False)
        for bf16 in (False, True) if has_bf16(device) else (False,):
            path = path_of("auto", device) + ("+bf16" if bf16 else "")
            row: dict[str, Any] = {"composition": composition, "dim": dim, "path": path}
            log.info("checking %s, D = %d, %s", composition, dim, path)
            try:
                losses, change, seconds = _train(model, batches, device, "auto", bf16)
            except Exception as error:  # whatever it is, the other paths are still worth knowing
                rows.append(row | {"ok": False, "error": str(error)})
                continue
            errors = disagreement(losses, expected[0]), disagreement(change, expected[1])
            row |= {"ok": all(error < limit for error, limit in zip(errors, _TOLERANCES[bf16], strict=True))}
            row |= {"loss_error": errors[0], "update_error": errors[1]}
            rows.append(row | {"step_seconds": seconds, "reference_seconds": expected[2]})
    return {"device": str(device), "torch": torch.__version__, "ok": all(row["ok"] for row in rows), "paths": rows}


def disagreement(found: Tensor, expected: Tensor) -> float:
    """‖found − expected‖ / ‖expected‖."""
    return ((found.cpu() - expected).norm() / expected.norm()).item()


def _problem(composition: Any, dim: int) -> tuple[Cliora, list[Batch]]:
    torch.manual_seed(0)
    # Devices draw different dropout, and at zero all regions and all splits tie.
    form = replace(FORMULATIONS["default"], composition=composition, attention_dropout=0.0, score_init=0.1)
    model = Cliora(ModelConfig(vocabulary_size=_WORDS, word_dim=32, dim=dim, feature_dim=_FEATURES, formulation=form))
    for weight in model.parameters():
        if not weight.any():
            torch.nn.init.normal_(weight, std=0.02)
    regions = _CAPTIONS, _REGIONS
    return model, [
        Batch(
            torch.randint(_WORDS, (_CAPTIONS, _LENGTH)),
            torch.randperm(_WORDS)[:50],
            torch.randn(*regions, _FEATURES),
            mask=torch.arange(_REGIONS) < torch.randint(4, _REGIONS + 1, (_CAPTIONS, 1)),
        )
        for _ in range(_STEPS)
    ]


def _train(
    start: Cliora, batches: list[Batch], device: torch.device, backend: Any, bf16: bool
) -> tuple[Tensor, Tensor, float]:
    """Each step's loss, the change in the weights, and a step's seconds."""
    model, losses = deepcopy(start).to(device), []
    model.chart.backend = backend
    # Under SGD the change is the gradients' sum. Adam would blow rounding errors up to whole steps.
    stepper = Stepper(model, Schedule(epochs=1, rate=1e-3, optimiser="sgd", bf16=bf16))
    seconds = [timed(lambda: losses.append(stepper(batches[len(losses)]).total), device) for _ in batches]
    change = parameters_to_vector(model.parameters()).cpu() - parameters_to_vector(start.parameters())
    return torch.stack(losses), change, statistics.median(seconds[_WARM_UP:])
