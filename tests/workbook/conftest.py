import pytest

from cliora.workbook import Settings, Study


@pytest.fixture
def study(scenes, small_features, tmp_path):
    """Makes studies of one tiny corpus that share a results folder."""
    small_features(scenes)

    def make(**given):
        usual = {"data": scenes, "out": tmp_path / "out", "preset": "quick", "word_vectors": "contexts", "dim": 8}
        return Study(Settings(**usual | {"max_length": 40, "device": "cpu"} | given))

    return make


@pytest.fixture
def models(tmp_path):
    """The names of the models that have been trained so far."""
    return lambda: sorted(path.parent.name.split("-")[0] for path in tmp_path.glob("out/artefacts/*/model.safetensors"))
