import os
import pickle

import numpy as np
import pytest
import torch

from cliora import InputError
from cliora.models import Checkpoint, import_released, load_checkpoint, save_checkpoint
from cliora.models.checkpoint import write_tensors
from cliora.pickles import read_pickled_dict


def test_a_saved_model_parses_the_same(make_model, make_batch, tmp_path):
    model, batch, words = make_model("printed", context="global"), make_batch(), ("<unk>", "é")
    save_checkpoint(Checkpoint(model, words, "mine", {"seed": 3}), tmp_path / "model")
    loaded = load_checkpoint(tmp_path / "model")
    assert loaded.model.parse(batch) == model.parse(batch)
    assert (loaded.model.config, loaded.words, loaded.record) == (model.config, words, {"seed": 3})
    loaded.check_features("mine", 5)
    with pytest.raises(InputError, match="from mine, but these are 5 from theirs"):
        loaded.check_features("theirs", 5)


def test_truncated_and_newer_files_are_refused(make_model, tmp_path):
    path = tmp_path / "model"
    save_checkpoint(Checkpoint(make_model(), ()), path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="model: truncated"):
        load_checkpoint(path)
    write_tensors(path, {}, {"format": "cliora-model", "version": 99})
    with pytest.raises(InputError, match="Upgrade"):
        load_checkpoint(path)


@pytest.fixture
def released(fixtures):
    data = np.load(fixtures / "parity" / "cliora_n3.npz")
    return {key[7:]: torch.tensor(data[key]) for key in data if key.startswith("weight/")}


def test_released_weights_without_their_word_vectors(released):
    vectors = released["embed.embeddings.weight"]
    state = {key: weight for key, weight in released.items() if "embeddings" not in key}
    assert torch.equal(import_released(state, vectors).words.weight, vectors)
    with pytest.raises(InputError, match="word vectors must be given"):
        import_released(state)
    with pytest.raises(InputError, match=r"embed.mat has shape \(16, 12\)"):
        import_released(state, vectors[:, :5])


def test_word_vectors_that_the_release_trained_are_kept(released):
    trained = released["embed.embeddings.weight"]
    assert torch.equal(import_released(released, torch.zeros_like(trained)).words.weight, trained)


def test_released_weights_with_unshared_passes_are_refused(released):
    with pytest.raises(InputError, match=r"outside_score_func\.mat differs"):
        import_released(released | {"diora.outside_score_func.mat": torch.zeros(16, 16)})


@pytest.mark.parametrize("read", [import_released, read_pickled_dict])
def test_reading_runs_no_code(read, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    content, path = {"state_dict": MakesAFolder()}, tmp_path / "file"
    torch.save(content, path) if read is import_released else path.write_bytes(pickle.dumps(content))
    with pytest.raises(InputError, match="file: truncated, or not"):
        read(path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("protocol", range(6))
def test_pickled_numbers_and_arrays_are_read(protocol, tmp_path):
    array = np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3))
    (tmp_path / "file").write_bytes(pickle.dumps({np.int64(2**40): [array, (1, "é")]}, protocol))
    ((key, (found, rest)),) = read_pickled_dict(tmp_path / "file").items()
    assert (key, found.tolist(), rest) == (2**40, array.tolist(), (1, "é"))
    (tmp_path / "file").write_bytes(pickle.dumps({"a": np.array([{}, 1], object)}, protocol))
    with pytest.raises(InputError, match="only numbers"):
        read_pickled_dict(tmp_path / "file")
