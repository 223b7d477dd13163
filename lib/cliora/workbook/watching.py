"""Passing a run's curves on as they are made: to TensorBoard, and to the user's callback."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from cliora.errors import InputError
from cliora.systems.own import run_file

if TYPE_CHECKING:
    from cliora.workbook.settings import Settings


def own_callback(given: Any) -> Callable[[str, int, dict[str, float]], object] | None:
    """The parameter `callback`, which is a function or a Python file that defines one."""
    if isinstance(given, str) and not callable(found := getattr(run_file(given), "callback", None)):
        raise InputError(f"{given}: defines no function callback(run, step, figures)")
    return found if isinstance(given, str) else given


@contextmanager
def watched(settings: "Settings", run: str) -> Iterator[Callable[[int, dict[str, float]], None]]:
    """The trainer's callback for the run of this name."""
    own, writers = own_callback(settings.callback), list[Any]()

    def callback(step: int, figures: dict[str, float]) -> None:
        if settings.tensorboard and not writers:
            from torch.utils.tensorboard import SummaryWriter  # optional, and slow to import

            # What an interrupted run, or earlier code, wrote from this step on is withdrawn.
            writers.append(SummaryWriter(settings.out_folder / "tensorboard" / run, purge_step=step, flush_secs=20))
        for writer in writers:
            for name, value in figures.items():
                writer.add_scalar(name.replace("_", "/", 1), value, step)
        if own:
            own(run, step, dict(figures))

    try:
        yield callback
    finally:
        for writer in writers:
            writer.close()
