"""The one training loop."""

import math
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from cliora.errors import ClioraError, InputError
from cliora.models import Losses, Model
from cliora.progress import Progress, log
from cliora.training.distributed import rank
from cliora.training.schedule import Schedule
from cliora.training.state import Epoch, changing, restore_state, save_state
from cliora.training.step import Stepper

_ESTIMATE_BATCH = 128
_UNREAD_STEPS = 50  # the losses stay on the device for so long, so that no step waits for the one before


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
    callback: Callable[[int, dict[str, float]], object] | None = None,
    name: str = "training",
    points: int = 1,
) -> list[Epoch]:
    """Train `model` on its device, and leave it with the weights of the epoch of lowest validation loss.

    It takes the schedule's epochs, or fewer if the loss reaches the schedule's `plateau`.

    Args:
        state: a file that is rewritten after each epoch. If it exists, training goes on from it; on a CPU,
            to the same weights as an uninterrupted run.
        monitor: figures to record after each epoch. They play no part in the selection.
        callback: is given the number of steps taken, with each step's losses and with each validation's figures.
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
        history, best = restore_state(Path(state), stepper, data)
        if len(history) > schedule.epochs:
            raise InputError(f"{state}: holds {len(history)} epochs, more than the {schedule.epochs} asked for")
        log.info("%s: resuming after epoch %d", name, len(history))

    steps = [len(_epoch_plan(training, schedule, epoch)[0]) for epoch in range(1, schedule.epochs + 1)]
    stepper.steps = sum(steps[: len(history)])
    scheduler = schedule.scheduler and _scheduler_at(stepper, schedule.scheduler(stepper.optimiser, sum(steps)))
    progress = Progress(name, sum(steps), stepper.steps)
    tell = callback if callback and rank() == 0 else lambda step, figures: None

    def validate() -> Epoch:
        """On the same batches and negatives every time, and without a trace in the training's random numbers."""
        rng, losses = np.random.default_rng(0), []
        plan = validation.plan(schedule.batch_size, schedule.max_length, rng)
        with stepper.averaged(), torch.random.fork_rng([stepper.device] * (stepper.device.type == "cuda")):
            for indices in plan:
                with _naming_lack_of_memory(batch := validation.draw(indices, training, schedule, rng), len(indices)):
                    losses.append(stepper.losses(batch, training=False))
            figures = _means(_read(losses, "val"), plan)
            if not math.isfinite(figures["val_loss"]):
                raise ClioraError("the validation loss is not finite; try a lower learning rate")
            figures |= monitor(model) if monitor and rank() == 0 else {}
        tell(stepper.steps, figures)
        return figures

    def estimate() -> None:
        rng = np.random.default_rng([schedule.seed, 0])
        plan = training.plan(_ESTIMATE_BATCH, sys.maxsize, rng)  # whatever their length
        with stepper.averaged(), torch.random.fork_rng([]), torch.no_grad():
            torch.default_generator.manual_seed(schedule.seed)  # alike in every process
            model.eval().estimate(training.draw(indices, training, schedule, rng) for indices in plan)

    def step(batch: Any, epochs: float) -> Losses:
        for group in () if scheduler else stepper.optimiser.param_groups:
            group["lr"] = group["factor"] * schedule.rate_at(epochs)
        losses = stepper(batch)
        if scheduler:
            scheduler.step()
        return losses

    def run_epoch(epoch: int) -> tuple[Epoch, list[Epoch]]:
        """Its times and mean losses, and the validations within it."""
        started, loading, paused = time.perf_counter(), 0.0, 0.0
        plan, rng, seed = _epoch_plan(training, schedule, epoch)
        torch.manual_seed(seed + rank())
        size, before = len(plan), (epoch - 1) * len(plan)
        marks = {size * point // points for point in range(points)} - ({0} if epoch > 1 or points == 1 else set())
        within, taken = [], list[dict[str, float]]()
        for first, last in pairwise(sorted({*marks, *range(0, size, _UNREAD_STEPS), size})):
            unread = []
            for number in range(first, last):
                epochs, drawing = (before + number) / size, time.perf_counter()
                batch = training.draw(plan[number], training, schedule, rng)
                loading += time.perf_counter() - drawing
                if model.is_due(epochs):
                    estimate()
                if number in marks:
                    pausing = time.perf_counter()
                    within.append({"epoch": epochs} | validate())
                    paused += time.perf_counter() - pausing
                with _naming_lack_of_memory(batch, len(plan[number])):
                    unread.append(step(batch, epochs))
                progress.advance(loss=taken[-1]["train_loss"] if taken else None)
            for number, figures in enumerate(_read(unread, "train"), stepper.steps - len(unread) + 1):
                taken.append(_finite(figures))
                tell(number, dict(figures))
        times = {"epoch": epoch, "seconds": time.perf_counter() - started - paused, "loading_seconds": loading}
        return times | _means(taken, plan), within

    for epoch in range(len(history) + 1, schedule.epochs + 1):
        if _has_levelled(history, schedule.plateau):
            log.info("%s: the validation loss has stopped falling", name)
            break
        try:
            trained, within = run_epoch(epoch)
            record = trained | (held_out := validate())
        except InputError:
            raise
        except ClioraError as error:
            raise ClioraError(f"{name}, epoch {epoch}: {error}. Finished epochs are kept.") from error
        if record["val_loss"] < _lowest(history, record):
            with stepper.averaged():
                best = {key: value.detach().cpu().clone() for key, value in changing(model).items()}
        history.append(record | ({"within": within} if within else {}))
        if state is not None and rank() == 0:
            save_state(Path(state), stepper, data, history, best)
        shown = ["train_loss", "val_loss", *(key for key in held_out if f"train_{key[4:]}" not in trained)]
        progress.report(f"epoch {epoch}/{schedule.epochs}, " + ", ".join(f"{key} {record[key]:.2f}" for key in shown))
    model.load_state_dict(best, strict=False)
    model.eval()
    return history


def _epoch_plan(training: Data, schedule: Schedule, epoch: int) -> tuple[list[list[int]], np.random.Generator, int]:
    """An epoch's batches, the generator to draw them with, and torch's seed.

    All of an epoch's randomness follows from the seed and the epoch, so resuming needs no other state.
    """
    rng = np.random.default_rng([schedule.seed, epoch])
    seed, plan = int(rng.integers(1 << 31)), training.plan(schedule.batch_size, schedule.max_length, rng)
    if schedule.curriculum and not (plan := list(schedule.curriculum(epoch, plan, training))):
        raise InputError(f"the curriculum leaves no batch in epoch {epoch}")
    return plan, rng, seed


def _scheduler_at(stepper: Stepper, scheduler: Any) -> Any:
    """`scheduler`, after the steps of a run that resumes."""
    with warnings.catch_warnings(action="ignore"):  # that the optimiser has not stepped
        for _ in range(stepper.steps):
            scheduler.step()
    return scheduler


@contextmanager
def _naming_lack_of_memory(batch: Any, size: int) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "allocate" not in str(error):
            raise
        what = f"captions of {batch.tokens.shape[1]} words" if hasattr(batch, "tokens") else "pictures"
        raise ClioraError(f"out of memory on {size} {what}; lower batch_size or max_length") from error


def _read(batches: Sequence[Losses], split: str) -> list[dict[str, float]]:
    """The losses of several batches, in one transfer from the device."""
    named = [{"loss": losses.total} | losses.parts for losses in batches]
    values = iter(torch.stack([loss.reshape(()) for own in named for loss in own.values()]).tolist())
    return [{f"{split}_{key}": next(values) for key in own} for own in named]


def _finite(figures: dict[str, float]) -> dict[str, float]:
    if not math.isfinite(figures["train_loss"]):
        parts = ", ".join(f"{key.removeprefix('train_')} {x:.4g}" for key, x in figures.items() if key != "train_loss")
        raise ClioraError(f"the loss or its gradient is not finite ({parts}); try a lower learning rate")
    return figures


def _means(batches: Sequence[dict[str, float]], plan: Sequence[list[int]]) -> dict[str, float]:
    """Of each loss, per example."""
    sums: dict[str, float] = {}
    for figures, indices in zip(batches, plan, strict=True):
        sums |= {key: sums.get(key, 0) + loss * len(indices) for key, loss in figures.items()}
    return {key: total / sum(map(len, plan)) for key, total in sums.items()}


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
