"""Parsing, and the comparisons' losses, stay on the model's device and need no float64.

The ``meta`` device stands in for a GPU. Its tensors hold no values, so whatever asks for one on the host fails.
"""

from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.overrides import TorchFunctionMode

from cliora.comparison import CompoundPcfg, Maf, MafConfig, MafStar, PcfgConfig, Vgnsl, VgnslConfig, compound
from cliora.models import Batch, Parser

PCFG = PcfgConfig(vocabulary_size=15, nonterminals=3, preterminals=4, symbol_dim=8, latent_dim=2, lstm_dim=4)
MAF = MafConfig(vocabulary_size=20, word_dim=6, feature_dim=5, dim=4, relative_prior=1.0, plural_boxes=2)
COMPARISONS = {
    "cpcfg": lambda: CompoundPcfg(PCFG),
    "vcpcfg": lambda: CompoundPcfg(replace(PCFG, feature_dim=5, joint_dim=4, minimum_risk=True, right_edge=0.2)),
    "vgnsl": lambda: Vgnsl(VgnslConfig(vocabulary_size=20, feature_dim=5, dim=8, hidden=8, head_initial=20.0)),
    "maf": lambda: Maf(MAF),
    "maf_star": lambda: MafStar(MAF),
}


class Watch(TorchFunctionMode):
    """Refuses float64, and any computation after the first transfer. A transfer is given ones for its values."""

    transfers = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function is torch.Tensor.tolist:
            self.transfers += 1
            return torch.ones_like(arguments[0], device="cpu").tolist()
        result = function(*arguments, **options or {})
        if isinstance(result, torch.Tensor):
            assert result.dtype != torch.float64, f"{function} gives float64"
            assert not self.transfers, f"{function} runs after a transfer to the host"
        return result


@pytest.fixture
def batch(make_batch):
    given = {"labels": torch.randint(20, (2, 4)), "phrases": torch.tensor([[[0, 2]]] * 2)}
    return replace(make_batch(2, 4), mask=torch.ones(2, 4, dtype=torch.bool), **given).to("meta")


@pytest.mark.parametrize("name", COMPARISONS)
def test_a_comparisons_loss_and_its_decoding(name, batch):
    model = COMPARISONS[name]().to("meta")
    with Watch() as watch:
        model(batch).total.backward()
        assert watch.transfers == 0
        if name == "vgnsl":  # ones are no sequence of merges: the last can only be at 0
            with pytest.raises(IndexError):
                model.parse(batch)
        else:
            model.parse(batch) if isinstance(model, Parser) else model.ground(batch)
    assert watch.transfers == 1


def test_a_pcfg_on_padded_captions(batch):
    model, lengths = COMPARISONS["cpcfg"]().to("meta"), torch.tensor([4, 2], device="meta")
    with Watch() as watch:
        model.parse(batch, lengths)
    assert watch.transfers == 1


@pytest.mark.parametrize("name", ["default", "released", "printed", "plus", "english"])
def test_a_charts_trees_and_boxes(name, make_model, batch):
    model = (make_model(head_word=True, plural_boxes=2) if name == "english" else make_model(name)).to("meta")
    for own in (batch, Batch(batch.tokens)):
        with Watch() as watch:
            model.parse(own)
        assert watch.transfers


def test_reading_padded_words_equals_packing_them():
    lstm, words, lengths = (
        nn.LSTM(3, 4, batch_first=True, bidirectional=True),
        torch.randn(3, 5, 3),
        torch.tensor([5, 1, 3]),
    )
    packed = pack_padded_sequence(words, lengths, batch_first=True, enforce_sorted=False)
    expected, _ = pad_packed_sequence(lstm(packed)[0], batch_first=True, padding_value=7.0)
    torch.testing.assert_close(compound._read_padded(lstm, words, lengths, 7.0), expected)
