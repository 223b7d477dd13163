"""The PCFG's hand-written layers against PyTorch's."""

import pytest
import torch
from torch import nn

from cliora.models.shortcuts import lstm_states, picked_log_softmax


def assert_same(found, expected, inputs):
    both = [(x, torch.autograd.grad(x.sin().sum(), inputs, materialize_grads=True)) for x in (found, expected)]
    torch.testing.assert_close(*both)


@pytest.mark.parametrize("outputs", [7, 50_000])
def test_picked_log_softmax(outputs):
    layer, x = nn.Linear(4, outputs).double(), (30 * torch.randn(3, 5, 4, dtype=torch.float64)).requires_grad_()
    picks = torch.randint(7, (3, 9))  # with repeats
    expected = layer(x).log_softmax(-1).gather(2, picks[:, None].expand(-1, 5, -1)).mT
    assert_same(picked_log_softmax(x, layer, picks), expected, [x, *layer.parameters()])


@pytest.mark.parametrize("n", [1, 4])
def test_lstm_states(n):
    lstm = nn.LSTM(3, 256, batch_first=True, bidirectional=True).double()
    x = torch.randn(2, n, 3, dtype=torch.float64, requires_grad=True)
    assert_same(lstm_states(lstm, x), lstm(x)[0], [x, *lstm.parameters()])
