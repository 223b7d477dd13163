import pytest

from cliora.models import Checkpoint, save_checkpoint
from cliora.regions import BlobExtractor


@pytest.fixture
def model(make_model, tmp_path):
    """A stored CLIORA that knows the letters a to s, and reads the blob extractor's regions."""
    words = "<unk>", *"abcdefghijklmnopqrs"
    save_checkpoint(Checkpoint(make_model(feature_dim=83), words, BlobExtractor.name), tmp_path / "model")
    return tmp_path / "model"
