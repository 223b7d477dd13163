"""The one training loop."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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
Figures = dict[str, float]
Monitor = Callable[[Any], Figures]
Callback = Callable[[int, Figures], object]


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
    monitor: Monitor | None = None,
    callback: Callback | None = None,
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

    loop = _Loop(stepper, training, validation, monitor, callback, name, finished=len(history))
    for epoch in range(len(history) + 1, schedule.epochs + 1):
        if _has_levelled(history, schedule.plateau):
            log.info("%s: the validation loss has stopped falling", name)
            break
        try:
            trained, held_out = loop.run_epoch(epoch, points), loop.validate()
        except InputError:
            raise
        except ClioraError as error:
            raise ClioraError(f"{name}, epoch {epoch}: {error}. Finished epochs are kept.") from error
        record = trained | held_out
        if record["val_loss"] < _lowest(history, record):
            with stepper.averaged():
                best = {key: value.detach().cpu().clone() for key, value in changing(model).items()}
        history.append(record)
        if state is not None and rank() == 0:
            save_state(Path(state), stepper, data, history, best)
        shown = ["train_loss", "val_loss", *(key for key in held_out if f"train_{key[4:]}" not in trained)]
        figures = ", ".join(f"{key} {record[key]:.2f}" for key in shown)
        loop.progress.report(f"epoch {epoch}/{schedule.epochs}, {figures}")
    model.load_state_dict(best, strict=False)
    model.eval()
    return history


class _Loop:
    """The passes of one run over its two splits, after so many `finished` epochs."""

    def __init__(
        self,
        stepper: Stepper,
        training: Data,
        validation: Data,
        monitor: Monitor | None,
        callback: Callback | None,
        name: str,
        finished: int,
    ) -> None:
        self.stepper, self.model, self.schedule = stepper, stepper.model, stepper.schedule
        self.training, self.validation = training, validation
        self.monitor, self.callback = (monitor, callback) if rank() == 0 else (None, None)
        steps = [len(self.plan(epoch)[0]) for epoch in range(1, self.schedule.epochs + 1)]
        stepper.start_at(sum(steps[:finished]), sum(steps))
        self.progress = Progress(name, sum(steps), stepper.steps)
        self.unread: list[Losses] = []  # of the latest steps, still on the device
        self.read: list[Figures] = []  # of this epoch's steps before them

    def plan(self, epoch: int) -> tuple[list[list[int]], np.random.Generator, int]:
        """An epoch's batches, the generator to draw them with, and torch's seed.

        All of an epoch's randomness follows from the seed and the epoch, so resuming needs no other state.
        """
        schedule, rng = self.schedule, np.random.default_rng([self.schedule.seed, epoch])
        seed, plan = int(rng.integers(1 << 31)), self.training.plan(schedule.batch_size, schedule.max_length, rng)
        while len(plan) < schedule.epoch_steps:
            plan += self.training.plan(schedule.batch_size, schedule.max_length, rng)
        plan = plan[: schedule.epoch_steps or None]
        if schedule.curriculum and not (plan := list(schedule.curriculum(epoch, plan, self.training))):
            raise InputError(f"the curriculum leaves no batch in epoch {epoch}")
        return plan, rng, seed

    def run_epoch(self, epoch: int, points: int) -> Epoch:
        """Take a step on each batch. Returns the times, the mean losses, and any validations ``within`` the epoch."""
        started, loading, validating = time.perf_counter(), 0.0, 0.0
        plan, rng, seed = self.plan(epoch)
        torch.manual_seed(seed + rank())
        marks = {len(plan) * point // points for point in range(points)}
        if epoch > 1 or points == 1:  # only the first epoch's curve has a point before any step
            marks.discard(0)
        within, self.read = [], []
        for number, indices in enumerate(plan):
            epochs, drawing = ((epoch - 1) * len(plan) + number) / len(plan), time.perf_counter()
            batch = self.training.draw(indices, self.training, self.schedule, rng)
            loading += time.perf_counter() - drawing
            if number in marks or len(self.unread) == _UNREAD_STEPS:
                self.read_losses()
            if self.model.is_due(epochs):
                self.estimate()
            if number in marks:
                paused = time.perf_counter()
                within.append({"epoch": epochs} | self.validate())
                validating += time.perf_counter() - paused
            with _naming_lack_of_memory(batch, len(indices)):
                self.unread.append(self.stepper(batch, epochs))
            self.progress.advance(loss=self.read[-1]["train_loss"] if self.read else None)
        self.read_losses()
        times = {"epoch": epoch, "seconds": time.perf_counter() - started - validating, "loading_seconds": loading}
        return times | _means(self.read, plan) | ({"within": within} if within else {})

    def read_losses(self) -> None:
        """Fetch the `unread` losses, and stop if one is not finite."""
        for step, figures in enumerate(_on_host(self.unread, "train"), self.stepper.steps - len(self.unread) + 1):
            if not math.isfinite(figures["train_loss"]):
                parts = ", ".join(f"{key.removeprefix('train_')} {x:.4g}" for key, x in [*figures.items()][1:])
                raise ClioraError(f"the loss or its gradient is not finite ({parts}); try a lower learning rate")
            self.read.append(figures)
            if self.callback:
                self.callback(step, dict(figures))
        self.unread = []

    def validate(self) -> Figures:
        """On the same batches and negatives every time, and without a trace in the training's random numbers."""
        stepper, rng, losses = self.stepper, np.random.default_rng(0), []
        plan = self.validation.plan(self.schedule.batch_size, self.schedule.max_length, rng)
        with stepper.averaged(), torch.random.fork_rng([stepper.device] * (stepper.device.type == "cuda")):
            for indices in plan:
                batch = self.validation.draw(indices, self.training, self.schedule, rng)
                with _naming_lack_of_memory(batch, len(indices)):
                    losses.append(stepper.losses(batch, training=False))
            figures = _means(_on_host(losses, "val"), plan)
            if not math.isfinite(figures["val_loss"]):
                raise ClioraError("the validation loss is not finite; try a lower learning rate")
            figures |= self.monitor(self.model) if self.monitor else {}
        if self.callback:
            self.callback(stepper.steps, dict(figures))
        return figures

    def estimate(self) -> None:
        """Let the model fit what it does not learn by gradient, on the training captions of every length."""
        rng = np.random.default_rng([self.schedule.seed, 0])
        plan = self.training.plan(_ESTIMATE_BATCH, sys.maxsize, rng)
        batches = (self.training.draw(indices, self.training, self.schedule, rng) for indices in plan)
        with self.stepper.averaged(), torch.random.fork_rng([]), torch.no_grad():
            torch.default_generator.manual_seed(self.schedule.seed)  # alike in every process
            self.model.eval().estimate(batches)


@contextmanager
def _naming_lack_of_memory(batch: Any, size: int) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "allocate" not in str(error):
            raise
        what = f"captions of {batch.tokens.shape[1]} words" if hasattr(batch, "tokens") else "pictures"
        raise ClioraError(f"out of memory on {size} {what}; lower batch_size or max_length") from error


def _on_host(batches: Sequence[Losses], split: str) -> list[Figures]:
    """The losses of several batches, each total first, in one transfer from the device."""
    named = [{"loss": losses.total} | losses.parts for losses in batches]
    values = iter(torch.stack([loss.reshape(()) for own in named for loss in own.values()]).tolist() if named else ())
    return [{f"{split}_{key}": next(values) for key in own} for own in named]


def _means(batches: Sequence[Figures], plan: Sequence[list[int]]) -> Figures:
    """Of each loss, per example."""
    sums: Figures = {}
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
