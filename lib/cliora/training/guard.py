"""A device must agree with the CPU before a run relies on it."""

from copy import deepcopy
from dataclasses import fields, replace

import torch
from torch import Tensor

from cliora.chart.backends import disagreement
from cliora.errors import ClioraError
from cliora.models import Batch, Cliora

_CAPTIONS, _WORDS = 4, 10


def compare_with_cpu(model: Cliora, batch: Batch) -> None:
    """Raise unless, on a corner of `batch`, `model` has the loss and gradient of PyTorch's float32 on the CPU.

    It works on copies, and leaves the random numbers as they were.
    """
    rows = {field.name: getattr(batch, field.name) for field in fields(batch) if field.name != "negatives"}
    batch = replace(batch, **{name: x[:_CAPTIONS] for name, x in rows.items() if x is not None})
    batch, device = replace(batch, tokens=batch.tokens[:, :_WORDS]), model.chart.root.device
    with torch.random.fork_rng([device] * (device.type == "cuda")):
        own = deepcopy(model).eval()
        with torch.no_grad():
            for weight in own.parameters():  # the image side starts at zero, where all regions tie
                weight.add_(torch.randn(weight.shape).to(device) / 1000)
        reference = deepcopy(own).cpu()
        reference.chart.backend = "torch"
        expected, again, found = (_loss_and_gradient(copy, batch) for copy in (reference, reference, own))
    # A model of the user's may be random even without dropout, and then nothing can be concluded.
    if disagreement(again, expected) < 1e-4 and not (error := disagreement(found, expected)) < 0.1:
        raise ClioraError(
            f"on {device} the loss or its gradient differs from the CPU's by {error:.0%}; "
            "`cliora check` shows which path is at fault, and backend torch or device cpu avoids it"
        )


def _loss_and_gradient(model: Cliora, batch: Batch) -> tuple[Tensor, Tensor]:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    loss = model(batch.to(weights[0].device)).total
    return loss, torch.cat([grad.flatten() for grad in torch.autograd.grad(loss, weights, materialize_grads=True)])
