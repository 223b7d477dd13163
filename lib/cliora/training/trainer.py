"""The one training loop."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cliora.errors import ClioraError, InputError
from cliora.models import Batch, Cliora, Losses, ModelConfig
from cliora.models.checkpoint import read_tensors, write_tensors
from cliora.progress import Progress, log
from cliora.storage import fingerprint
from cliora.training.distributed import rank
from cliora.training.examples import Examples
from cliora.training.step import Stepper

_KIND, _VERSION = "cliora-training-state", 1
Epoch = dict[str, float]


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How a model is trained."""

    epochs: int
    rate: float
    batch_size: int = 32
    max_length: int = 40  # longer captions are left out of the losses, though never out of the scores
    negatives: int = 100
    seed: int = 0
    bf16: bool = False  # CUDA only


def train(
    model: Cliora,
    training: Examples,
    validation: Examples,
    schedule: Schedule,
    *,
    state: str | Path | None = None,
    monitor: Callable[[Cliora], dict[str, float]] | None = None,
    name: str = "training",
    cuda_graphs: bool = False,
) -> list[Epoch]:
    """Train `model` on its device, and leave it with the weights of the epoch of lowest validation loss.

    Args:
        state: a file that is rewritten after each epoch. If it exists, training goes on from it; on a CPU,
            to the same weights as an uninterrupted run.
        monitor: figures to record after each epoch. They play no part in the selection.
        name: what the log calls this run.

    Returns:
        One record an epoch: ``epoch``, ``seconds``, ``loading_seconds``, ``train_loss``, ``val_loss``, their
        parts, and the monitor's figures.
    """
    stepper = Stepper(model, schedule.rate, bf16=schedule.bf16, cuda_graphs=cuda_graphs)
    for split, examples in (("training", training), ("validation", validation)):
        if min(map(len, examples.tokens), default=math.inf) > schedule.max_length:
            raise InputError(f"{name}: no {split} caption has at most {schedule.max_length} words")
    counts = np.bincount(np.concatenate(list(training.tokens)), minlength=model.config.vocabulary_size)
    noise = counts**0.75 / (counts**0.75).sum()
    data = fingerprint(counts.tolist(), list(training.images or ()))
    history: list[Epoch] = []
    best: dict[str, Tensor] = {}
    if state is not None and Path(state).exists():
        history, best = _restore(Path(state), stepper, schedule, data)
        if len(history) > schedule.epochs:
            raise InputError(f"{state}: holds {len(history)} epochs, more than the {schedule.epochs} asked for")
        log.info("%s: resuming after epoch %d", name, len(history))

    steps = len(training.plan(schedule.batch_size, schedule.max_length, np.random.default_rng(0)))
    progress = Progress(name, steps * schedule.epochs, steps * len(history))

    def step(batch: Batch) -> Losses:
        losses = stepper(batch)
        progress.advance()
        return losses

    for epoch in range(len(history) + 1, schedule.epochs + 1):
        # All of an epoch's randomness follows from the seed and the epoch, so resuming needs no other state.
        rng = np.random.default_rng([schedule.seed, epoch])
        torch.manual_seed(int(rng.integers(1 << 31)) + rank())
        started = time.perf_counter()
        try:
            trained, loading = _sweep(step, training, schedule, noise, rng)
            record = {"epoch": epoch, "seconds": time.perf_counter() - started, "loading_seconds": loading}
            # The same batches and negatives every time, so that epochs can be compared.
            fixed = np.random.default_rng(0)
            held_out, _ = _sweep(lambda b: stepper.losses(b, training=False), validation, schedule, noise, fixed)
            if not math.isfinite(held_out["loss"]):
                raise ClioraError("the validation loss is not finite; try a lower learning rate")
        except InputError:
            raise
        except ClioraError as error:
            raise ClioraError(f"{name}, epoch {epoch}: {error}. Finished epochs are kept.") from error
        record |= {f"train_{key}": value for key, value in trained.items()}
        record |= {f"val_{key}": value for key, value in held_out.items()}
        figures = monitor(model) if monitor and rank() == 0 else {}
        if all(record["val_loss"] < earlier["val_loss"] for earlier in history):
            best = {key: value.detach().cpu().clone() for key, value in _trainable(model).items()}
        history.append(record | figures)
        if state is not None and rank() == 0:
            _save(Path(state), stepper, {"schedule": asdict(schedule), "data": data, "history": history}, best)
        shown = {key: record[key] for key in ("train_loss", "val_loss")} | figures
        progress.report(f"epoch {epoch}/{schedule.epochs}, " + ", ".join(f"{k} {v:.2f}" for k, v in shown.items()))
    model.load_state_dict(best, strict=False)
    model.eval()
    return history


def _sweep(
    run: Callable[[Batch], Losses],
    examples: Examples,
    schedule: Schedule,
    noise: np.ndarray,
    rng: np.random.Generator,
) -> tuple[dict[str, float], float]:
    """Run every batch once. Returns the mean losses per caption, and the seconds spent loading."""
    started = time.perf_counter()
    plan = examples.plan(schedule.batch_size, schedule.max_length, rng)
    count = min(schedule.negatives, int(np.count_nonzero(noise)))
    sums: dict[str, float] = defaultdict(float)
    loading = time.perf_counter() - started
    for indices in plan:
        started = time.perf_counter()
        batch = examples.batch(indices, torch.from_numpy(rng.choice(len(noise), count, replace=False, p=noise)))
        loading += time.perf_counter() - started
        try:
            losses = run(batch)
        except (MemoryError, RuntimeError) as error:
            if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "allocate" not in str(error):
                raise
            raise ClioraError(
                f"out of memory on {len(indices)} captions of {batch.tokens.shape[1]} words; "
                "lower batch_size or max_length"
            ) from error
        for key, loss in ({"loss": losses.total} | losses.parts).items():
            sums[key] += loss.item() * len(indices)
    return {key: total / sum(map(len, plan)) for key, total in sums.items()}, loading


def _trainable(model: Cliora) -> dict[str, Tensor]:
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def _save(path: Path, stepper: Stepper, header: dict[str, Any], best: dict[str, Tensor]) -> None:
    tensors = {f"last/{name}": weight for name, weight in _trainable(stepper.model).items()}
    tensors |= {f"best/{name}": weight for name, weight in best.items()}
    for name, parameter in _trainable(stepper.model).items():
        moments = stepper.optimiser.state.get(parameter, {})
        tensors |= {f"adam/{name}/{key}": value for key, value in moments.items()}
    write_tensors(
        path, tensors, {"format": _KIND, "version": _VERSION, "config": asdict(stepper.model.config)} | header
    )


def _restore(path: Path, stepper: Stepper, schedule: Schedule, data: str) -> tuple[list[Epoch], dict[str, Tensor]]:
    tensors, header = read_tensors(path, _KIND, _VERSION)
    # More epochs may be added to a run; nothing else may change under it.
    stored = ModelConfig.from_dict(header["config"]), Schedule(**header["schedule"] | {"epochs": schedule.epochs})
    if stored != (stepper.model.config, schedule) or header["data"] != data:
        raise InputError(f"{path}: is the state of a run with another model, schedule or corpus")

    def under(prefix: str) -> dict[str, Any]:
        return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}

    stepper.model.load_state_dict(under("last/"), strict=False)
    moments = {index: under(f"adam/{name}/") for index, name in enumerate(_trainable(stepper.model))}
    optimiser = stepper.optimiser.state_dict() | {"state": {key: m for key, m in moments.items() if m}}
    stepper.optimiser.load_state_dict(optimiser)
    return header["history"], under("best/")
