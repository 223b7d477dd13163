"""The file from which an interrupted run goes on."""

from dataclasses import asdict
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cliora.errors import InputError
from cliora.migration import upgraded_model, upgraded_weights
from cliora.models import Model
from cliora.models.base import read_config, without
from cliora.models.checkpoint import read_tensors, write_tensors
from cliora.training.schedule import Schedule
from cliora.training.step import Stepper

_KIND, _VERSION = "cliora-training-state", 3
Epoch = dict[str, Any]


def changing(model: Model) -> dict[str, Tensor]:
    """The trainable weights, and running statistics."""
    frozen = {name for name, parameter in model.named_parameters() if not parameter.requires_grad}
    return {name: tensor for name, tensor in model.state_dict().items() if name not in frozen}


def save_state(path: Path, stepper: Stepper, data: str, history: list[Epoch], best: dict[str, Tensor]) -> None:
    tensors = {f"last/{name}": weight for name, weight in changing(stepper.model).items()}
    tensors |= {f"mean/{name}": mean for name, mean in stepper.means.items()}
    tensors |= {f"best/{name}": weight for name, weight in best.items()}
    if callable(stepper.schedule.optimiser):  # its state may have any form
        torch.save(stepper.optimiser.state_dict()["state"], packed := BytesIO())
        tensors["optimiser"] = torch.frombuffer(packed.getbuffer(), dtype=torch.uint8)
    else:
        for name, weight in stepper.weights.items():
            tensors |= {f"adam/{name}/{key}": x for key, x in stepper.optimiser.state.get(weight, {}).items()}
    header = {"format": _KIND, "version": _VERSION, "config": asdict(stepper.model.config)}
    write_tensors(path, tensors, header | {"schedule": stepper.schedule.described(), "data": data, "history": history})


def restore_state(path: Path, stepper: Stepper, data: str) -> tuple[list[Epoch], dict[str, Tensor]]:
    """Set the weights and the optimiser. Returns the history, and the best weights so far."""
    tensors, header = read_tensors(path, _KIND, _VERSION)
    # More epochs may be added to a run, and it may decode otherwise; nothing else may change under it.
    model, schedule = stepper.model, stepper.schedule
    try:
        if header["version"] == 1:
            header["config"] = upgraded_model(type(model), header["config"])[1]
        config = without(asdict(read_config(model.config_type, header["config"])), model.decoding)
    except (KeyError, TypeError):
        config = None
    stored = Schedule(**header["schedule"] | {"epochs": schedule.epochs, "plateau": schedule.plateau}).described()
    if (config, stored, header["data"]) != (without(asdict(model.config), model.decoding), schedule.described(), data):
        raise InputError(f"{path}: is the state of a run with another model, schedule or corpus")

    tensors = tensors if header["version"] == _VERSION else upgraded_weights(tensors, model)

    def under(prefix: str) -> dict[str, Any]:
        return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}

    stepper.model.load_state_dict(under("last/"), strict=False)
    for name, mean in stepper.means.items():
        mean.copy_(tensors[f"mean/{name}"])
    if "optimiser" in tensors:
        state = torch.load(BytesIO(tensors["optimiser"].numpy().tobytes()), map_location="cpu", weights_only=True)
        stepper.optimiser.load_state_dict(stepper.optimiser.state_dict() | {"state": state})
    for name, weight in stepper.weights.items():
        # The fused optimisers walk a weight and its moments in memory order, so the moments take the weight's layout.
        for key, x in under(f"adam/{name}/").items():
            stepper.optimiser.state[weight][key] = (
                x.to(weight.device) if key == "step" else weight.detach().clone().copy_(x)
            )
    return header["history"], under("best/")
