"""Run under torchrun by test_distributed: each process compares its gradients with one process's."""

import copy
import sys
from dataclasses import replace

import torch

from cliora.models import FORMULATIONS, Batch, Cliora
from cliora.plus import ClioraPlus, PlusConfig
from cliora.training import Schedule
from cliora.training.distributed import world_size
from cliora.training.step import Stepper

torch.distributed.init_process_group("gloo")
assert world_size() == 2
torch.manual_seed(0)
for name, context in (("plus", "regions"), ("default", "regions"), ("released", "language"), ("printed", "global")):
    form = replace(FORMULATIONS.get(name, PlusConfig.formulation), attention_dropout=0.0)
    kind = ClioraPlus if name == "plus" else Cliora
    config = kind.config_type(vocabulary_size=20, word_dim=6, dim=8, feature_dim=5, formulation=form, context=context)
    model = kind(config).double()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    alone, stepper = copy.deepcopy(model), Stepper(model, Schedule(epochs=1, rate=0.1))
    for size, n in ((4, 5), (5, 3), (1, 4), (3, 1)):  # even, uneven, fewer than the processes, and no chart
        features = torch.randn(size, 4, 5, dtype=torch.float64)
        mask = torch.arange(4) < torch.randint(1, 5, (size, 1))
        batch = Batch(torch.randint(20, (size, n)), torch.arange(7), features, None, mask, torch.arange(size) % 3)
        batch = replace(batch, labels=torch.randint(-1, 20, (size, 4)), boxes=torch.rand(size, 4, 4).cumsum(-1))
        found = []
        for own, losses in ((model, stepper.losses(batch, training=True)), (alone, alone(batch))):
            own.zero_grad()
            losses.total.backward()
            grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in own.parameters()]
            found.append((losses.total, grads, own.state_dict()))  # with the lexicon's sums
        torch.testing.assert_close(*found)
sys.stdout.write("gradients agree\n")
torch.distributed.destroy_process_group()
