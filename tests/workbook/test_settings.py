import pytest

from cliora import InputError
from cliora.workbook import Settings, read_parameters


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("keep_punctuation", "false", False),
        ("dim", "007", 7),
        ("diora_rate", "1e-3", 0.001),
        *(("seeds", given, (0, 1)) for given in ("0,1", "(0, 1)", "[0, 1]", "0 1", [0, 1], range(2))),
        ("seeds", 3, (3,)),
        ("ablations", "['flf', 'none']", ("flf", "none")),
        ("ablations", "", ()),
        ("out", "007", "007"),
    ],
)
def test_values_arrive_as_papermill_sends_them(name, given, expected):
    assert getattr(Settings(**{name: given}), name) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"seed": 1}, "unknown parameter 'seed'. Did you mean 'seeds'"),
        ({"ablations": "flf,globl"}, "unknown ablation 'globl'. Did you mean 'global'"),
        ({"dim": "big"}, "parameter dim = 'big': input should be a valid integer"),
        ({"dim": True}, "parameter dim = True: expected a number"),
        ({"diora_epochs": 0}, "greater than 0"),
        ({"diora_rate": "nan"}, "parameter diora_rate"),
        ({"preset": "fast"}, "'quick', 'laptop' or 'paper'"),
        ({"formulation": "paper"}, "'default', 'released' or 'printed'"),
        ({"out": 7}, "with -r"),
        ({"seeds": "1,1"}, "repeated"),
        ({"jobs": 2, "processes": 2}, "either jobs"),
    ],
)
def test_bad_values_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        Settings(**given)


def test_whatever_changes_a_result_changes_its_variant():
    assert Settings(dim=64, jobs=2, seeds=5).variant("cliora") == "default"
    released = Settings(data="x", formulation="released", word_vectors="random", cliora_epochs=7)
    assert released.composition == "per_split"
    assert [released.variant(name) for name in ("right", "diora", "flf")] == [
        "default",
        "released+random_words",
        "released+random_words+cliora_epochs=7+flf",
    ]


def test_parameters_are_the_names_of_the_latest_parameter_cells():
    history = ["# Parameters.\ndmi = 1", "# Parameters.\ndim = None", "# Parameters\ndim = 9", "other = 2"]
    assert read_parameters({"In": history, "dmi": 1, "dim": 9, "other": 2}).dim == 9
    with pytest.raises(InputError, match="Did you mean 'dim'"):
        read_parameters({"In": history[:1], "dmi": 1})
