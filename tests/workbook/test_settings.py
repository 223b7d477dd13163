import pytest

from cliora import InputError
from cliora.systems import SYSTEMS
from cliora.workbook import Settings, read_parameters


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("keep_punctuation", "false", False),
        ("dim", "007", 7),
        ("diora_rate", "1e-3", 0.001),
        *(("seeds", given, (0, 1)) for given in ("0,1", "(0, 1)", "[0, 1]", "0 1", [0, 1], range(2))),
        ("seeds", 3, (3,)),
        ("seeds", "0-3,7", (0, 1, 2, 3, 7)),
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
        ({"preset": "fast"}, "'quick', 'laptop', 'overnight' or 'paper'"),
        ({"formulation": "paper"}, "'default', 'released' or 'printed'"),
        ({"teacher_weight": 0}, "For CLIORA\\+, it is 'plus_teacher_weight'"),
        ({"pcfg_nonterminal": 3}, "Did you mean 'pcfg_nonterminals'"),
        ({"pcfg_nonterminals": 0}, "parameter pcfg_nonterminals = 0"),
        ({"vgnsl_rate": "nan"}, "parameter vgnsl_rate"),
        ({"out": 7}, "with -r"),
        ({"seeds": "1,1"}, "repeated"),
        ({"seeds": "3-0"}, "the range 3-0 must rise"),
        ({"regions": "patchs"}, "patches, faster_rcnn, or a folder"),
        ({"cliora_scheduler": print}, "give it to vary"),
        ({"gamma": -1}, "parameter gamma = -1"),
        ({"attention_dropout": 1}, "less than 1"),
        ({"sweep": "gama=0,1"}, "Did you mean 'gamma'"),
        ({"sweep": "gamma=0,x"}, "parameter gamma = 'x'"),
        ({"sweep": "gamma"}, "expected NAME=VALUE"),
        ({"sweep": "jobs=1,2"}, "cannot be swept"),
        ({"predictions": "theirs.jsonl"}, "expected NAME=FILE"),
        ({"predictions": "cliora=theirs.jsonl"}, "is taken"),
        ({"venue": "icrl"}, "Did you mean 'iclr'"),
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


@pytest.mark.parametrize(("name", "meant"), [("epochs", "cliora_epochs"), ("lr", "cliora_rate"), ("lexicon", "plus_")])
def test_a_setting_under_a_name_that_nothing_reads_is_refused(name, meant):
    with pytest.raises(InputError, match=meant):
        read_parameters({"In": [f"# Parameters.\n{name} = 3"], name: 3})


def test_a_sweep_leaves_the_ablations_as_they_are():
    assert Settings(sweep="gamma=0,1", ablations=None).ablations == Settings().ablations != ()


def test_a_users_own_parameter_is_accepted_and_an_annotated_one_is_read():
    cells = ["# Parameters.\ndim: int = 128\ntemperature, gamma2 = 1, 2", "# Parameters\ntemperature = 3"]
    values = {"dim": 128, "temperature": 3, "gamma2": 2, "temprature": 3}
    assert read_parameters(values | {"In": cells}).dim == 128
    with pytest.raises(InputError, match=r"unknown parameter 'temprature'\. Did you mean 'temperature'"):
        read_parameters(values | {"In": [cells[0], "# Parameters\ntemprature = 3"]})


@pytest.mark.parametrize("data", [None, "photographs"])
@pytest.mark.parametrize("preset", ["quick", "laptop", "overnight", "paper"])
@pytest.mark.parametrize("formulation", ["default", "released", "printed"])
def test_the_papers_model_has_the_formulation_that_the_parameters_show(data, preset, formulation):
    settings = Settings(data=data, preset=preset, formulation=formulation)
    planned = SYSTEMS["cliora"].plan(settings).config["formulation"]
    assert planned == {name: getattr(settings, name) for name in planned}
