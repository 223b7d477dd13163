"""The PCFG's word probabilities against PyTorch's."""

import pytest
import torch
from torch import nn

from cliora.comparison.emission import picked_log_softmax


@pytest.mark.parametrize("outputs", [7, 50_000])
def test_picked_log_softmax(outputs):
    layer, x = nn.Linear(4, outputs).double(), (30 * torch.randn(3, 5, 4, dtype=torch.float64)).requires_grad_()
    picks = torch.randint(7, (3, 9))  # with repeats
    expected = layer(x).log_softmax(-1).gather(2, picks[:, None].expand(-1, 5, -1)).mT
    both, inputs = (picked_log_softmax(x, layer, picks), expected), [x, *layer.parameters()]
    torch.testing.assert_close(*((y, torch.autograd.grad(y.sin().sum(), inputs)) for y in both))
