"""What a researcher does next: fine-tuning, own fields, features and word vectors, data frames and live curves."""

import re
import runpy
import shutil
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from cliora import InputError, figures
from cliora.apply.loading import SHIPPED_MODEL
from cliora.models import Batch, load_checkpoint
from cliora.plus.contextual import Contextual
from cliora.systems import SYSTEMS, load_systems
from cliora.workbook.fine_tuning import carried_over, grown_table

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def study(study):
    return lambda **given: study(**{"max_length": 8} | given)


def add_captions(scenes, text):
    (path := scenes / "Sentences" / "train00000.txt").write_text(path.read_text() + f"{text}\n" * 2)


def test_fine_tuning_leaves_scaled_word_vectors_as_they_are(study, tmp_path):
    first = study(word_length=2).model("diora")
    file = next(tmp_path.glob("out/models/diora*"))
    second = study(out=tmp_path / "second", dim=None, word_vectors=None, start=file).model("diora")
    assert first.words.weight.square().sum(1).mean() == pytest.approx(4, rel=0.1)
    assert torch.equal(second.words.weight, first.words.weight)


def test_fine_tuning_starts_as_the_file_gains_words_and_records_both_trainings(study, scenes, tmp_path, models):
    (first := study(gamma=0.3)).train("cliora_plus")
    file = shutil.copy(next(tmp_path.glob("out/models/cliora_plus*")), tmp_path / "first.safetensors")
    before = load_checkpoint(file)
    add_captions(scenes, "a zebra beside a gnu")
    with pytest.raises(InputError, match="would be moved"):
        study(start=next(tmp_path.glob("out/models/cliora_plus*")))
    second = study(out=tmp_path / "second", dim=None, word_vectors=None, start=file)
    untouched = SYSTEMS["cliora_plus"].vary("untouched", epochs=0)
    assert second.parses(untouched) == first.parses("cliora_plus")

    second.train("cliora_plus")
    assert not list(tmp_path.glob("second/artefacts/diora*"))
    after = second.checkpoint("cliora_plus")
    old, table = len(before.words), after.model.words.weight
    assert after.words[:old] == before.words and {"gnu", "zebra"} <= set(after.words[old:])
    assert torch.equal(table[:old], before.model.words.weight) and len(table.unique(dim=0)) > old
    assert (after.model.config.dim, after.model.form.gamma) == (8, 0.3)
    assert not torch.equal(after.model.chart.root, before.model.chart.root)
    assert after.record["started_from"]["record"] == before.record and after.record["history"]

    assert second.settings.variant("cpcfg") == second.settings.replace(start=None).variant("cpcfg")
    with pytest.raises(InputError, match=r"first\.safetensors: its .* has the shape"):
        study(dim=4, start=file).train("diora")
    shutil.copy(next(tmp_path.glob("out/models/diora_plus*")), file)
    assert not study(out=tmp_path / "second", dim=None, word_vectors=None, start=file).is_trained("cliora_plus")


def test_a_models_name_does_not_grow_with_each_fine_tuning(study, tmp_path):
    (own := study()).train("diora")
    (file,), names = tmp_path.glob("out/models/diora*"), []
    for _ in range(8):
        names.append(f"diora-{own.settings.replace(start=file).variant('diora')}-seed0.safetensors")
        file = shutil.copy(file, tmp_path / names[-1])
    assert len(set(names)) == 8 and len(names[-1]) == len(names[0])


def test_the_shipped_model_is_fine_tuned_on_other_features(study):
    own, shipped = study(systems=EXAMPLES / "fine_tuning.py", dim=None), load_checkpoint(SHIPPED_MODEL)
    tuned = own.checkpoint("tuned")
    assert tuned.words[: len(shipped.words)] == shipped.words and tuned.model.config.feature_dim == 10
    assert 0 < (tuned.model.chart.layer1.weight - shipped.model.chart.layer1.weight).abs().max() < 0.02
    with pytest.raises(InputError, match="only a DIORA or a CLIORA"):
        SYSTEMS["cpcfg"].vary("tuned", start="shipped")


def test_a_new_word_gets_its_pretrained_vector_in_the_models_scale(study, scenes, tmp_path):
    words, rng = [*study().vocabulary.words[1:], "zebra"], np.random.default_rng(0)
    vectors = rng.normal(3, 2, (len(words), 6))
    vectors[-1] = vectors[0]
    np.savez(source := tmp_path / "vectors.npz", words=words, vectors=vectors)
    start = study(word_vectors=source).checkpoint("diora")
    table = grown_table(start, [*start.words, "zebra", "gnu"], str(source))
    np.testing.assert_allclose(table[-2:], [table[1], np.zeros(6)], atol=1e-4)
    turn = np.linalg.qr(rng.normal(size=(6, 6)))[0]
    np.testing.assert_allclose(carried_over(table[:3] @ turn, table @ turn, table, table[:3]), table[:3], atol=1e-4)


def test_a_field_of_ones_own_is_swept_and_plotted(study, models):
    own = study(systems=EXAMPLES / "own_loss.py", sweep="entropy_weight=0,2;gamma=0.5")
    rows = own.sweep()
    assert len(models()) == 3 and rows.equals(own.settings.sweep_rows())
    assert "sweep_entropy_weight" in figures.plot_sweeps(rows)
    stored = (load_checkpoint(path).model for path in own.settings.out_folder.glob("models/cliora-*"))
    assert sorted((model.config.entropy_weight, model.form.gamma) for model in stored) == [(0, 0.5), (2, 0.5)]
    system = load_systems(EXAMPLES / "own_loss.py")[0]
    assert set(study(gamma=0.5).sweep("entropy_weight=2", system).variant) <= set(rows.variant) and len(models()) == 3
    with pytest.raises(InputError, match="Did you mean 'entropy_weight'"):
        own.sweep("entropy_wait=1,2")
    with pytest.raises(InputError, match="entropy_weight = 'x'"):
        own.sweep("entropy_weight=x")


def test_a_folder_of_features_is_a_row_beside_the_stock_ones(study, scenes, tmp_path, models):
    (folder := tmp_path / "mine" / "det_feats").mkdir(parents=True)
    for stock in (scenes / "det_feats").iterdir():
        np.save(folder / stock.name, np.load(stock)[:, 3:])
    own, mine = study(), SYSTEMS["cliora"].vary("mine", regions=folder.parent)
    _, phrases = runpy.run_path(str(EXAMPLES / "side_by_side.py"))["disagreements"](own, folder.parent)
    gained = (phrases.right_mine.sum() - phrases.right_cliora.sum()) / len(own.by_phrase())
    assert models() == ["cliora", "diora", "mine"]
    assert own.report().gain("mine", "cliora", "val", "grounding_accuracy")["gain"] == pytest.approx(
        100 * gained, abs=0.01
    )
    assert [own.model(name).config.feature_dim for name in ("cliora", "mine")] == [10, 7] and not own.stale()
    (given := study(regions=folder.parent)).train("cliora")
    assert re.search(r"regions=mine@\w{6}", given.settings.variant("cliora")) and len(models()) == 3
    np.save(folder / stock.name, 2 * np.load(folder / stock.name))
    assert study().is_trained("cliora") and not study().is_trained(mine)
    with pytest.raises(InputError, match="is no folder of features"):
        study(regions=scenes / "images")


def test_another_optimiser_is_another_run(study):
    def system(decay):
        return SYSTEMS["diora"].vary("adamw", optimiser=partial(torch.optim.AdamW, weight_decay=decay))

    own = study()
    assert own.checkpoint(system(0.1)).record["schedule"]["optimiser"] == "AdamW"
    assert own.is_trained(system(0.1)) and not own.is_trained(system(0.2))
    with pytest.raises(InputError, match="momentum cannot act"):
        own.train(system(0.1).vary("slow", momentum=0.5))


SEEN = []


class Placed(Contextual):
    @staticmethod
    def contextual_vectors(captions):
        for words in captions:
            SEEN.append(words)
        return [[[k, len(word)] for k, word in enumerate(words)] for words in captions]


def test_contextual_vectors_are_made_once_and_reach_their_words(study):
    text = SYSTEMS["diora"].vary("placed", model=Placed)
    placed = SYSTEMS["cliora"].vary("placed", model=Placed, start=text)
    for mirror in (False, True):
        own = study(mirror=mirror, seeds="0,1")
        model = own.model(placed, seed=int(mirror))
        examples = own.task.examples_of(own._run(placed, 0), "val")
        for index, caption in enumerate(own.corpus.splits["val"]):
            places = range(len(caption.tokens))[:: -1 if mirror else 1]
            expected = [[k, len(word)] for k, word in zip(places, caption.tokens, strict=True)]
            assert examples.batch([index]).contextual[0].tolist() == expected
    assert set(Counter(SEEN).values()) == {1} and model.from_context.weight.any()
    with pytest.raises(InputError, match="reads contextual word vectors"):
        model.parse(Batch(torch.tensor([[1, 2]])))

    class Short(Contextual):
        contextual_vectors = staticmethod(lambda captions: [np.ones((2, 3))] * len(captions))

    with pytest.raises(InputError, match=r"an array of shape \(2, 3\); expected a finite vector for each of its"):
        study().train(SYSTEMS["diora"].vary("short", model=Short))


def test_encoders_that_differ_only_in_their_state_do_not_share_vectors(study):
    class Filled(Contextual):
        value = 1.0

        @classmethod
        def contextual_vectors(cls, captions):
            return [np.full((len(words), 2), cls.value) for words in captions]

    class Doubled(Filled):
        value = 2.0

    own = study()
    for model in (Filled, Doubled):
        run = own._run(SYSTEMS["diora"].vary(model.__name__.lower(), model=model), 0)
        assert (own.task.examples_of(run, "val").batch([0]).contextual == model.value).all()


def test_the_example_reads_a_pretrained_encoder(study, real_data):
    assert study(systems=EXAMPLES / "own_word_vectors.py").model("contextual").config.contextual_dim == 384


@pytest.mark.parametrize("split", ["val", "test"])
def test_the_data_frames_add_up_to_the_reported_scores(study, split):
    own, names = study(), ("cliora_plus", "diora", "maf_star")
    captions, phrases = own.by_caption(*names, split=split), own.by_phrase(*names, split=split)
    assert captions.text.tolist() == [" ".join(caption.tokens) for caption in own.corpus.splits[split]]
    reported = own.train(*names).query("split == @split").set_index(["system", "metric"]).value
    for name in ("cliora_plus", "diora"):
        both = captions[f"predicted_{name}"] + captions.reference
        assert 200 * captions[f"shared_{name}"].sum() / both.sum() == pytest.approx(reported[name, "corpus_f1"], 1e-4)
        assert captions[f"f1_{name}"].mean() == pytest.approx(reported[name, "sentence_f1"], 1e-4)
    for name in ("cliora_plus", "maf_star"):
        assert 100 * phrases[f"right_{name}"].mean() == pytest.approx(reported[name, "grounding_accuracy"], 1e-4)
    assert 100 * phrases.recalled_cliora_plus.mean() == pytest.approx(reported["cliora_plus", "ccrr"], 1e-4)
    assert "right_diora" not in phrases and "f1_maf_star" not in captions


def test_the_baselines_stand_beside_a_trained_system(study):
    own, names = study(seeds="3"), ("left", "right", "random", "counts")
    captions = own.by_caption("diora", *names)
    reported = own.record_baselines().query("split == 'val' and variant == @own.settings.variant('right')")
    for name, value in reported[reported.metric == "sentence_f1"].set_index("system").value[list(names)].items():
        assert captions[f"f1_{name}"].mean() == pytest.approx(value, abs=0.01)


def test_tensorboard_and_a_callback_get_the_curves(study, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    (tmp_path / "watch.py").write_text("def callback(*call):\n    print(call, file=open(__file__ + '.log', 'a'))")
    own = study(tensorboard="true", callback=tmp_path / "watch.py")
    (epoch,) = own.checkpoint("diora").record["history"]
    (folder,) = (tmp_path / "out" / "tensorboard").iterdir()
    written = events.EventAccumulator(str(folder)).Reload()
    assert written.Scalars("val/corpus_f1")[-1].value == pytest.approx(epoch["val_corpus_f1"])
    steps = [point.step for point in written.Scalars("train/loss")]
    assert steps == [*range(1, written.Scalars("val/loss")[-1].step + 1)]
    assert f"{folder.name!r}, {steps[-1]}, {{'val_loss': {epoch['val_loss']}" in (tmp_path / "watch.py.log").read_text()
    assert study().is_trained("diora")


def test_a_callback_that_is_a_function_is_left_out_of_the_recorded_command(study):
    steps = []
    record = study(callback=lambda run, step, figures: steps.append(step)).checkpoint("diora").record
    assert steps and "-p dim 8" in record["command"] and "-p callback" not in record["command"]


def test_geometry_as_an_ablation_has_rows(study):
    (own := study(ablations="geometry")).train(*own.settings.ablations)
    assert set(figures.gather(own.report(), ["geometry"], "val").name) == {"geometry"}
