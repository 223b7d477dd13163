"""When, where and by what command a run was made."""

import os
import platform
import shlex
import subprocess
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

import torch

from cliora import __version__
from cliora.training.distributed import world_size
from cliora.workbook.settings import Settings

COMMAND = "CLIORA_COMMAND"  # the environment variable in which `cliora run` leaves itself for its notebooks


def provenance(settings: Settings, device: torch.device) -> dict[str, Any]:
    known = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    cpu = known.get("cpu_name") or platform.processor()
    machine = {"device": device.type, "cpu": cpu, "threads": torch.get_num_threads(), "processes": world_size()}
    versions = {"cliora": __version__, "commit": _commit(), "torch": torch.__version__}
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": os.environ.get(COMMAND) or command_line((), settings.given),
        "data": settings.data,
        "environment": machine | versions | {"python": platform.python_version()},
    }


def command_line(notebooks: Any, parameters: dict[str, Any]) -> str:
    """The ``cliora run`` that has these notebooks and parameters, but for a function, which cannot be typed."""
    words = ["cliora", "run", *notebooks]
    for name, value in parameters.items():
        mark = ";" if name in ("systems", "predictions") else ","
        if not callable(value):
            words += ["-p", name, mark.join(map(str, value)) if isinstance(value, tuple) else str(value)]
    return shlex.join(words)


@cache
def _commit() -> str | None:
    """Of the checkout that the package runs from, if it does; ``-dirty`` marks uncommitted edits."""
    root = Path(__file__).parents[3]
    try:
        command = ["git", "--git-dir", root / ".git", "--work-tree", root, "describe", "--always", "--dirty"]
        done = subprocess.run([*map(str, command)], stdin=subprocess.DEVNULL, capture_output=True, check=False)
        return done.stdout.decode().strip() or None
    except OSError:
        return None
