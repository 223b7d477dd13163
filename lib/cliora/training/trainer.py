"""The one training loop."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from cliora.errors import ClioraError, InputError
from cliora.migration import upgraded_model
from cliora.models import Losses, Model
from cliora.models.base import read_config, without
from cliora.models.checkpoint import read_tensors, write_tensors
from cliora.progress import Progress, log
from cliora.training.distributed import rank
from cliora.training.schedule import Schedule
from cliora.training.step import Stepper

_KIND, _VERSION = "cliora-training-state", 2
_ESTIMATE_BATCH = 128
Epoch = dict[str, Any]


class Data(Protocol):
    """What the trainer needs of a split. `Examples` is the one for captions."""

    def plan(self, size: int, max_length: int, rng: np.random.Generator) -> list[list[int]]:
        """One epoch: the indices in each batch."""

    def draw(self, indices: list[int], training: Any, schedule: Schedule, rng: np.random.Generator) -> Any:
        """A batch for the losses, with whatever they need sampled from the `training` split."""

    def key(self, model: Model) -> str:
        """Names the content, so that a run is not resumed on other data. It refuses a `model` that cannot read it."""


def train(
    model: Model,
    training: Data,
    validation: Data,
    schedule: Schedule,
    *,
    state: str | Path | None = None,
    monitor: Callable[[Any], dict[str, float]] | None = None,
    name: str = "training",
    points: int = 1,
) -> list[Epoch]:
    """Train `model` on its device, and leave it with the weights of the epoch of lowest validation loss.

    It takes the schedule's epochs, or fewer if the loss reaches the schedule's `plateau`.

    Args:
        state: a file that is rewritten after each epoch. If it exists, training goes on from it; on a CPU,
            to the same weights as an uninterrupted run.
        monitor: figures to record after each epoch. They play no part in the selection.
        name: what the log calls this run.
        points: how often in an epoch the validation losses and the monitor are recorded, for the curves.

    Returns:
        One record an epoch: ``epoch``, ``seconds``, ``loading_seconds``, ``train_loss``, ``val_loss``, their
        parts, and the monitor's figures. With several `points`, ``within`` lists the earlier ones, each with the
        ``epoch`` as a fraction; the first is before any step.
    """
    stepper, model.scheduled_epochs = Stepper(model, schedule), schedule.epochs
    for split, examples in (("training", training), ("validation", validation)):
        if not examples.plan(schedule.batch_size, schedule.max_length, np.random.default_rng(0)):
            raise InputError(f"{name}: no {split} caption has at most {schedule.max_length} words")
    data, _ = training.key(model), validation.key(model)
    history: list[Epoch] = []
    best: dict[str, Tensor] = {}
    if state is not None and Path(state).exists():
        history, best = _restore(Path(state), stepper, schedule, data)
        if len(history) > schedule.epochs:
            raise InputError(f"{state}: holds {len(history)} epochs, more than the {schedule.epochs} asked for")
        log.info("%s: resuming after epoch %d", name, len(history))

    steps = len(training.plan(schedule.batch_size, schedule.max_length, np.random.default_rng(0)))
    progress = Progress(name, steps * schedule.epochs, steps * len(history))
    stepper.steps = steps * len(history)

    within: list[Epoch] = []
    pauses: list[float] = []
    marks = {steps * point // points for point in range(1, points)} - {0}

    def validate() -> Epoch:
        """On the same batches and negatives every time, and without a trace in the training's random numbers."""
        with stepper.averaged(), torch.random.fork_rng([stepper.device] * (stepper.device.type == "cuda")):
            losses, _ = _sweep(
                partial(stepper.losses, training=False), validation, training, schedule, np.random.default_rng(0)
            )
            if not math.isfinite(losses["loss"]):
                raise ClioraError("the validation loss is not finite; try a lower learning rate")
            figures = monitor(model) if monitor and rank() == 0 else {}
        return {f"val_{key}": value for key, value in losses.items()} | figures

    def estimate() -> None:
        rng = np.random.default_rng([schedule.seed, 0])
        plan = training.plan(_ESTIMATE_BATCH, schedule.max_length, rng)
        with stepper.averaged(), torch.random.fork_rng([]), torch.no_grad():
            torch.default_generator.manual_seed(schedule.seed)  # alike in every process
            model.eval().estimate(training.draw(indices, training, schedule, rng) for indices in plan)

    def step(batch: Any) -> Losses:
        if model.is_due(stepper.steps / steps):
            estimate()
        if points > 1 and (stepper.steps == 0 or stepper.steps % steps in marks):
            paused = time.perf_counter()
            within.append({"epoch": stepper.steps / steps} | validate())
            pauses.append(time.perf_counter() - paused)
        for group in stepper.optimiser.param_groups:
            group["lr"] = group["factor"] * schedule.rate_at(stepper.steps / steps)
        losses = stepper(batch)
        progress.advance(loss=losses.total.item())
        return losses

    for epoch in range(len(history) + 1, schedule.epochs + 1):
        if _has_levelled(history, schedule.plateau):
            log.info("%s: the validation loss has stopped falling", name)
            break
        # All of an epoch's randomness follows from the seed and the epoch, so resuming needs no other state.
        rng = np.random.default_rng([schedule.seed, epoch])
        torch.manual_seed(int(rng.integers(1 << 31)) + rank())
        started = time.perf_counter()
        try:
            trained, loading = _sweep(step, training, training, schedule, rng)
            seconds = time.perf_counter() - started - sum(pauses)
            held_out = validate()
        except InputError:
            raise
        except ClioraError as error:
            raise ClioraError(f"{name}, epoch {epoch}: {error}. Finished epochs are kept.") from error
        record: Epoch = {"epoch": epoch, "seconds": seconds, "loading_seconds": loading}
        record |= {f"train_{key}": value for key, value in trained.items()} | held_out
        if record["val_loss"] < _lowest(history, record):
            with stepper.averaged():
                best = {key: value.detach().cpu().clone() for key, value in _changing(model).items()}
        history.append(record | ({"within": [*within]} if within else {}))
        del within[:], pauses[:]
        if state is not None and rank() == 0:
            _save(Path(state), stepper, {"schedule": asdict(schedule), "data": data, "history": history}, best)
        shown = {key: record[key] for key in ("train_loss", *held_out) if key[4:] not in trained.keys() - {"loss"}}
        progress.report(f"epoch {epoch}/{schedule.epochs}, " + ", ".join(f"{k} {v:.2f}" for k, v in shown.items()))
    model.load_state_dict(best, strict=False)
    model.eval()
    return history


def _sweep(
    run: Callable[[Any], Losses], examples: Data, training: Data, schedule: Schedule, rng: np.random.Generator
) -> tuple[dict[str, float], float]:
    """Run every batch once. Returns the mean losses per example, and the seconds spent loading."""
    started = time.perf_counter()
    plan = examples.plan(schedule.batch_size, schedule.max_length, rng)
    sums: dict[str, float] = defaultdict(float)
    loading = time.perf_counter() - started
    for indices in plan:
        started = time.perf_counter()
        batch = examples.draw(indices, training, schedule, rng)
        loading += time.perf_counter() - started
        try:
            losses = run(batch)
        except (MemoryError, RuntimeError) as error:
            if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "allocate" not in str(error):
                raise
            what = f"captions of {batch.tokens.shape[1]} words" if hasattr(batch, "tokens") else "pictures"
            raise ClioraError(f"out of memory on {len(indices)} {what}; lower batch_size or max_length") from error
        for key, loss in ({"loss": losses.total} | losses.parts).items():
            sums[key] += loss.item() * len(indices)
    return {key: total / sum(map(len, plan)) for key, total in sums.items()}, loading


def _lowest(history: list[Epoch], record: Epoch) -> float:
    """The lowest validation loss of the epochs that had the same losses as `record`: one may join late."""
    names = [{key for key in own if key.startswith("train_")} for own in (*history, record)]
    return min(
        (own["val_loss"] for own, had in zip(history, names, strict=False) if had == names[-1]), default=math.inf
    )


def _has_levelled(history: list[Epoch], plateau: float) -> bool:
    """Two epochs count together, since at a constant rate the loss of one may rise by chance."""
    if not (plateau and history):
        return False
    now = _lowest(history, history[-1])
    return _lowest(history[:-2], history[-1]) - now < plateau * abs(now)


def _changing(model: Model) -> dict[str, Tensor]:
    """The trainable weights, and running statistics."""
    frozen = {name for name, parameter in model.named_parameters() if not parameter.requires_grad}
    return {name: tensor for name, tensor in model.state_dict().items() if name not in frozen}


def _save(path: Path, stepper: Stepper, header: dict[str, Any], best: dict[str, Tensor]) -> None:
    tensors = {f"last/{name}": weight for name, weight in _changing(stepper.model).items()}
    tensors |= {f"mean/{name}": mean for name, mean in stepper.means.items()}
    tensors |= {f"best/{name}": weight for name, weight in best.items()}
    for name, parameter in stepper.weights.items():
        moments = stepper.optimiser.state.get(parameter, {})
        tensors |= {f"adam/{name}/{key}": value for key, value in moments.items()}
    write_tensors(
        path, tensors, {"format": _KIND, "version": _VERSION, "config": asdict(stepper.model.config)} | header
    )


def _restore(path: Path, stepper: Stepper, schedule: Schedule, data: str) -> tuple[list[Epoch], dict[str, Tensor]]:
    tensors, header = read_tensors(path, _KIND, _VERSION)
    # More epochs may be added to a run, and it may decode otherwise; nothing else may change under it.
    model = stepper.model
    try:
        if header["version"] < _VERSION:
            header["config"] = upgraded_model(type(model), header["config"])[1]
        config = without(asdict(read_config(model.config_type, header["config"])), model.decoding)
    except (KeyError, TypeError):
        config = None
    stored = Schedule(**header["schedule"] | {"epochs": schedule.epochs, "plateau": schedule.plateau})
    if (config, stored, header["data"]) != (without(asdict(model.config), model.decoding), schedule, data):
        raise InputError(f"{path}: is the state of a run with another model, schedule or corpus")

    def under(prefix: str) -> dict[str, Any]:
        return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}

    stepper.model.load_state_dict(under("last/"), strict=False)
    for name, mean in stepper.means.items():
        mean.copy_(tensors[f"mean/{name}"])
    for name, weight in stepper.weights.items():
        # The fused optimisers walk a weight and its moments in memory order, so the moments take the weight's layout.
        for key, x in under(f"adam/{name}/").items():
            stepper.optimiser.state[weight][key] = (
                x.to(weight.device) if key == "step" else weight.detach().clone().copy_(x)
            )
    return header["history"], under("best/")
