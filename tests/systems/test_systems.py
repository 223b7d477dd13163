"""Systems as values, and the names of their rows."""

from dataclasses import FrozenInstanceError, fields

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cliora import InputError
from cliora.models import Cliora, Formulation
from cliora.systems import SYSTEMS, load_systems
from cliora.systems.catalogue import ABLATIONS
from cliora.workbook import Settings


def test_varying_leaves_the_original_and_reaches_the_warm_start_only_where_it_acts():
    settings, cliora = Settings(), SYSTEMS["cliora"]
    weak, wide = cliora.vary("weak", gamma="0.1"), cliora.vary("wide", dim=128)
    assert (
        weak.plan(settings).config["formulation"]["gamma"],
        cliora.plan(settings).config["formulation"]["gamma"],
    ) == (0.1, 1)
    assert weak.plan(settings).start == cliora.plan(settings).start != wide.plan(settings).start
    assert wide.plan(settings).start.config["dim"] == 128
    assert (weak.label, settings.variant(weak), Settings(gamma=3, dim=9).variant(weak)) == (
        "CLIORA, weak",
        "weak",
        "dim=9+weak",
    )
    assert weak == cliora.vary("weak", gamma=0.1) and len({weak, wide}) == 2
    with pytest.raises(FrozenInstanceError):
        weak.label = "other"


@pytest.mark.parametrize(
    ("base", "variant", "changes", "message"),
    [
        ("cliora", "x", {"gama": 1}, "unknown field 'gama'. Did you mean 'gamma'"),
        ("cliora", "x", {"gamma": -1}, "gamma = -1: input should be greater than or equal to 0"),
        ("cliora", "x", {"context": "picture"}, "'regions', 'global', 'language' or 'none'"),
        ("cliora", "x", {"model": dict}, "must be a subclass"),
        ("cpcfg", "x", {"gamma": 1}, "unknown field 'gamma'"),
        *(("cliora", name, {}, "cannot name a variant") for name in ("", "default", "a+b", "gamma=1", "../x")),
    ],
)
def test_a_wrong_system_is_refused_where_it_is_written(base, variant, changes, message):
    with pytest.raises(InputError, match=message):
        SYSTEMS[base].vary(variant, **changes)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("a = SYSTEMS['clioar']", r"mine.py, line 2: unknown system 'clioar'. Did you mean 'cliora'"),
        ("\n1 / 0", "mine.py, line 3: ZeroDivisionError"),
        ("def f(:", "mine.py, line 2: SyntaxError"),
        ("a = SYSTEMS['cliora']", "mine.py: defines no system"),
        ("a = SYSTEMS['cliora'].vary('flf', gamma=0)", "'flf' is taken"),
        ("a = SYSTEMS['cliora'].vary('printed', gamma=0)", "'printed' is taken"),
        ("a = [SYSTEMS['cliora'].vary(x, start=SYSTEMS['diora'].vary('s', rate=x)) for x in '12']", "'s' is taken"),
        ("a = [SYSTEMS['cliora'].vary('x', gamma=g) for g in (0, 2)]", "'x' is taken"),
    ],
)
def test_a_wrong_file_is_named_with_its_line(code, message, tmp_path):
    (tmp_path / "mine.py").write_text(f"from cliora.systems import SYSTEMS\n{code}\n")
    with pytest.raises(InputError, match=message):
        Settings(systems=tmp_path / "mine.py").own_systems()


def test_predictions_cannot_take_a_systems_name(tmp_path):
    (tmp_path / "mine.py").write_text("from cliora.systems import SYSTEMS\na = SYSTEMS['cliora'].vary('x', gamma=0)")
    with pytest.raises(InputError, match="'x' is taken by one of your systems"):
        Settings(systems=tmp_path / "mine.py", predictions="x=theirs.jsonl").own_systems()


def test_a_file_is_read_again_when_it_changes_however_it_was_saved(tmp_path):
    for gamma in (0.1, 0.2):
        text = (
            f"from cliora.systems import SYSTEMS\r\na = b = SYSTEMS['cliora'].vary('x', label='γ', gamma={gamma})\r\n"
        )
        (tmp_path / "mine.py").write_bytes(text.encode("utf-8-sig"))
        assert [(own.label, own.fields) for own in load_systems(tmp_path / "mine.py")] == [("γ", {"gamma": gamma})]


def test_every_field_of_a_formulation_is_a_parameter_that_reaches_the_model():
    others = {"composition": "pooled", "initialisation": "normal", "span_score": "ratio"}
    for field in fields(Formulation):
        usual = getattr(Settings(), field.name)
        value = others.get(field.name, not usual if isinstance(usual, bool) else 0.125)
        settings = Settings(**{field.name: str(value)})
        assert SYSTEMS["cliora"].plan(settings).config["formulation"][field.name] == value
        assert settings.variant("cliora") != "default" == settings.variant("cpcfg")
        assert (settings.variant("diora") == "default") == ("images" in field.metadata)


CHOICES = {
    "formulation": ["released", "printed"],
    "composition": ["pooled", "per_split"],
    "gamma": [0.5, 1],
    "dim": [8, 64],
    "diora_rate": [5e-3, 5e-2],
    "cliora_rate": [2e-3, 2e-4],
    "word_vectors": ["random", "a/glove.txt", "b/glove.txt"],
    "text_encoder": ["one/model", "other/model"],
    "pcfg_nonterminals": [16, 5],
    "train_images": [9],
    "plus_teacher_weight": [0, 4],
    "cliora_plus_epochs": [1, 2],
}
some_settings = st.fixed_dictionaries({}, optional={name: st.sampled_from(values) for name, values in CHOICES.items()})


@given(st.sampled_from(list(SYSTEMS.values())), st.lists(some_settings, min_size=6, max_size=6))
def test_runs_that_share_a_variant_are_one_run(system, several):
    plans = {}
    for settings in (Settings(data="corpus", **own) for own in several):
        assert plans.setdefault(settings.variant(system), system.plan(settings)) == system.plan(settings)


def test_files_of_one_name_and_drawn_vectors_of_two_sizes_are_told_apart():
    assert Settings(word_vectors="a/glove.txt").variant("diora") != Settings(word_vectors="b/glove.txt").variant(
        "diora"
    )
    assert Settings(word_vectors="glove.txt").variant("diora") == "words=glove.txt"
    assert [Settings(word_vectors=own, dim=9).variant("maf") for own in ("contexts", "random")] == [
        "default",
        "dim=9+random_words",
    ]


def test_what_the_user_gave_wins_also_where_it_equals_a_default():
    usual = Settings(data="corpus").diora_rate
    released = Settings(data="corpus", diora_rate=usual).replace(formulation="released")
    assert SYSTEMS["diora"].plan(released).schedule["rate"] == usual
    assert released.variant("diora") == f"released+diora_rate={usual}"
    assert SYSTEMS["diora"].plan(released.replace(diora_rate=None)).schedule["rate"] == 5e-2
    assert SYSTEMS["diora_plus"].plan(Settings(data="corpus", diora_epochs=1)).schedule["epochs"] == 1


@pytest.mark.parametrize(
    ("name", "field", "reached"),
    [
        ("pcfg_nonterminals", "nonterminals", {"cpcfg", "cpcfg_encoder", "cpcfg_uniform", "vcpcfg"}),
        ("vcpcfg_nonterminals", "nonterminals", {"vcpcfg"}),
        ("maf_star_batch_size", "batch_size", {"maf_star"}),
        ("vgnsl_hi_hidden", "hidden", {"vgnsl_hi"}),
        ("diora_plus_epochs", "epochs", {"diora_plus"}),
    ],
)
def test_one_rule_reaches_any_field_of_a_system(name, field, reached):
    plans = {own.name: own.plan(Settings(**{name: "77"})) for own in SYSTEMS.values()}
    assert {own for own, plan in plans.items() if (plan.config | plan.schedule).get(field) == 77} == reached


def test_the_two_models_are_apart():
    assert SYSTEMS["cliora"].model is SYSTEMS["diora"].model is Cliora
    assert {own.model for own in ABLATIONS.values()} == {Cliora}
    settings = Settings(formulation="released", plus_teacher_weight=0)
    assert [settings.variant(name) for name in ("cliora", "cliora_plus")] == ["released", "plus_teacher_weight=0.0"]
    assert SYSTEMS["no_teacher"].plan(Settings()).start.config["teacher_weight"] == 0
    assert SYSTEMS["no_labels"].plan(Settings()).start == SYSTEMS["diora_plus"].plan(Settings())
