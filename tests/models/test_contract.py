"""What every parser and every grounder promises: ours, the examples, and those of ``CLIORA_TEST_SYSTEMS``."""

import os
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from cliora.chart import cell_spans
from cliora.comparison import CompoundPcfg, Maf, MafConfig, MafStar, PcfgConfig, Vgnsl, VgnslConfig
from cliora.models import Batch, Checkpoint, Grounder, Parser, load_checkpoint, save_checkpoint
from cliora.models.base import read_config
from cliora.plus import ClioraPlus, PlusConfig
from cliora.structure import top_down
from cliora.systems import load_systems
from cliora.workbook import Settings

WORDS = ("<unk>", *"abcdefghijklmnopqr", "as")
PCFG = PcfgConfig(vocabulary_size=15, nonterminals=3, preterminals=4, symbol_dim=8, latent_dim=2, lstm_dim=4)
VGNSL = VgnslConfig(vocabulary_size=20, feature_dim=5, dim=8, hidden=8)
MAF = MafConfig(vocabulary_size=20, word_dim=6, feature_dim=5, dim=4)
SIZES = {"vocabulary_size": 20, "word_dim": 6, "feature_dim": 5}
OTHERS = {
    "cpcfg": (CompoundPcfg, PCFG),
    "cpcfg_minimum_risk": (CompoundPcfg, replace(PCFG, minimum_risk=True)),
    "cpcfg_encoder": (CompoundPcfg, replace(PCFG, encoder_dim=3)),
    "vcpcfg": (CompoundPcfg, replace(PCFG, feature_dim=5, joint_dim=4)),
    "vgnsl": (Vgnsl, VGNSL),
    "vgnsl_hi": (Vgnsl, replace(VGNSL, head_initial=20.0)),
    "english": (ClioraPlus, PlusConfig(**SIZES, dim=8, head_word=True, plural_boxes=3, right_edge=0.25)),
    "maf": (Maf, MAF),
    "maf_star": (MafStar, MAF),
}
GROUNDERS = ["plus", "default", "released", "printed", "english", "maf", "maf_star"]
PARSERS = [
    "diora",
    "diora_plus",
    *(name for name in dict.fromkeys((*GROUNDERS, *OTHERS)) if not name.startswith("maf")),
]
FILES = [*(Path(__file__).parents[2] / "examples").glob("*.py"), *filter(None, [os.environ.get("CLIORA_TEST_SYSTEMS")])]
for system in {own.model: own for file in sorted(map(str, FILES)) for own in load_systems(file)}.values():
    sizes = {"vocabulary_size": 20, "word_dim": 6, "feature_dim": 5 * system.uses_regions, "encoder_dim": 3}
    sizes["contextual_dim"] = 3
    fields = system.plan(Settings(preset="quick", dim=8)).config | sizes
    fields = {name: value for name, value in fields.items() if name in system.model.config_type.__dataclass_fields__}
    OTHERS[system.name] = system.model, read_config(system.model.config_type, fields)
    PARSERS += [system.name] * issubclass(system.model, Parser)
    GROUNDERS += [system.name] * (issubclass(system.model, Grounder) and system.uses_regions)


@pytest.fixture
def model(request, make_model):
    if request.param not in OTHERS:
        text_only = {"diora": "default", "diora_plus": "plus"}.get(request.param)
        made = make_model(text_only, feature_dim=0) if text_only else make_model(request.param)
        return made.double().eval()
    kind, config = OTHERS[request.param]
    made = kind.build(config, None, WORDS)
    for parameter in made.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return made.double().eval()


@pytest.fixture
def full_batch(make_batch):
    """In float64, so that rounding cannot decide between two trees. No word occurs twice, so none tie."""

    def make(size, n):
        batch = make_batch(size, n)
        return replace(
            batch,
            tokens=torch.stack([torch.randperm(20)[:n] for _ in range(size)]),
            features=batch.features.double(),
            labels=torch.randint(-1, 20, (size, 4)),
            sentences=torch.randn(size, 3).double(),
            contextual=torch.randn(size, n, 3).double(),
            phrases=torch.tensor([[[0, 1], [n - 1, n], [0, 0]]] * size),
        )

    return make


def answers(model, batch):
    trees = [(parse.spans, parse.boxes) for parse in model.parse(batch)] if isinstance(model, Parser) else None
    grounds = isinstance(model, Grounder) and model.config.feature_dim
    boxes = model.ground(batch) if grounds else None
    return [(trees and trees[b], boxes and boxes[b]) for b in range(len(batch.tokens))]


@pytest.mark.parametrize("model", PARSERS, indirect=True)
def test_a_parser_gives_a_binary_tree_at_every_length(model, full_batch):
    assert isinstance(model, Parser)
    for n in (1, 2, 3, 4, 9, 20):
        for parse in model.parse(full_batch(2, n)):
            spans = set(parse.spans)
            assert parse.spans == top_down(spans) and len(spans) == 2 * n - 1 and (0, n) in spans
            assert all(j - i == 1 or any({(i, k), (k, j)} <= spans for k in range(i + 1, j)) for i, j in spans)


@pytest.mark.parametrize("model", GROUNDERS, indirect=True)
def test_a_grounder_gives_a_box_for_every_span(model, full_batch):
    for n in (1, 6):
        batch = full_batch(2, n)
        for found, offered in zip(model.ground(batch), batch.boxes.tolist(), strict=True):
            assert tuple(found) == cell_spans(n)
            assert all(box[k] in {own[k] for own in offered} for box in found.values() for k in range(4))


@pytest.mark.parametrize("model", sorted({*PARSERS, *GROUNDERS}), indirect=True)
class TestEverySystem:
    def test_companions_and_padded_regions_change_nothing(self, model, full_batch):
        if isinstance(model, CompoundPcfg):  # two Viterbi trees of the same rules tie exactly, and rounding chooses
            model.config = replace(model.config, minimum_risk=True)
        batch = full_batch(3, 7)
        together = answers(model, replace(batch, mask=torch.arange(4) < torch.tensor([[4], [2], [3]])))
        for b, count in enumerate((4, 2, 3)):
            regions = {name: getattr(batch, name)[b : b + 1, :count] for name in ("features", "boxes", "labels")}
            text = {name: getattr(batch, name)[b : b + 1] for name in ("tokens", "sentences", "contextual")}
            alone = Batch(**text, **regions)
            assert answers(model, alone) == [together[b]]

    def test_saving_and_loading_changes_nothing(self, model, full_batch, tmp_path):
        batch = full_batch(3, 12)
        save_checkpoint(Checkpoint(model, WORDS), tmp_path / "model")
        loaded = load_checkpoint(tmp_path / "model").model.double()
        assert loaded.config == model.config and answers(loaded, batch) == answers(model, batch)

    def test_the_loss_has_a_finite_gradient_at_every_length(self, model, full_batch):
        for size, n in ((3, 1), (1, 2), (3, 6)):
            model.train().zero_grad()
            model(full_batch(size, n)).total.backward()
            gradient = torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])
            assert gradient.isfinite().all() and (gradient.any() or size == 1)


@pytest.mark.parametrize("model", ["cpcfg", "cpcfg_minimum_risk"], indirect=True)
def test_padded_words_change_nothing(model, full_batch):
    tokens, lengths = full_batch(3, 8).tokens, [8, 1, 5]
    alone = [model.parse(Batch(tokens[b : b + 1, :n]))[0] for b, n in enumerate(lengths)]
    assert model.parse(Batch(tokens), torch.tensor(lengths)) == alone
