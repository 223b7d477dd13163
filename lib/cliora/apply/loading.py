"""A stored model, and what it needs to read new captions and photographs."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cliora.apply.released import import_released
from cliora.corpus.json_captions import parse_json
from cliora.corpus.text import read_text
from cliora.corpus.vectors import read_vectors
from cliora.corpus.vocabulary import UNKNOWN
from cliora.errors import InputError
from cliora.evaluation import protocol
from cliora.models import Checkpoint, Cliora, Parser, load_checkpoint
from cliora.models.base import is_ours
from cliora.progress import log
from cliora.regions import BlobExtractor, Extractor, FasterRcnnExtractor, OwlVitExtractor, PatchExtractor
from cliora.storage import require

SHIPPED_MODEL = Path(__file__).parents[1] / "shipped" / "cliora-flickr.safetensors"


def load_own(systems: Path | None) -> list[Extractor]:
    """Run a user's file of systems, which defines its model classes, and return its extractors."""
    if systems is None:
        return []
    from cliora.systems import load_systems  # slow to import, and seldom needed

    return [system.extractor for system in load_systems(systems) if system.extractor is not None]


def load_parser(
    path: Path | None, vocabulary: Path | None = None, word_vectors: str | None = None, *, boxes: bool = False
) -> Checkpoint:
    """Ours at `path`, by default the shipped one, or the authors' with its words. With `boxes`, it must give them."""
    with require(path := path or SHIPPED_MODEL).open("rb") as file:
        start = file.read(9)
    theirs = start[8:] != b"{" and start.startswith((b"PK", b"\x80"))  # not safetensors, but PyTorch's own format
    checkpoint = _released(path, vocabulary, word_vectors) if theirs else load_checkpoint(path)
    if not isinstance(checkpoint.model, Parser):
        raise InputError(f"{path}: this model does not parse captions")
    if boxes and not reads_regions(checkpoint):
        raise InputError(f"{path}: this model gives trees only; leave out the images and the regions")
    return checkpoint


def _released(path: Path, vocabulary: Path | None, word_vectors: str | None) -> Checkpoint:
    if vocabulary is None:
        raise InputError(f"{path}: the release's checkpoints hold no words; give --vocabulary flickr.dic.json")
    index = parse_json(read_text(vocabulary), vocabulary)
    numbered = isinstance(index, dict) and all(type(number) is int for number in index.values())
    if not numbered or sorted(index.values()) != list(range(len(index))) or UNKNOWN not in index:
        raise InputError(f"{vocabulary}: expected an object that numbers its words from 0, {UNKNOWN} too")
    words, table = tuple(sorted(index, key=index.get)), None
    if word_vectors:
        found = read_vectors([*map(str.lower, words), "a"], word_vectors)
        if "a" not in found:
            raise InputError(f"{word_vectors}: has no vector for 'a', which the release gives to missing words")
        if 2 * (covered := sum(word.lower() in found for word in words)) < len(words):
            raise InputError(f"{word_vectors}: has only {covered} of the {len(words)} words of {vocabulary}")
        table = torch.tensor(np.stack([found.get(word.lower(), found["a"]) for word in words]))
    model = import_released(path, table)
    if model.config.vocabulary_size != len(words):
        raise InputError(f"{vocabulary}: {len(words)} words for a model of {model.config.vocabulary_size}")
    return Checkpoint(model, words, record={"protocol": protocol(keep_punctuation=True)})  # as their reader does


def reading_of(checkpoint: Checkpoint) -> dict[str, Any]:
    """How the model's training captions were read: options for `read_caption` and `read_in_order`."""
    record = checkpoint.record
    if mirror := record.get("mirror", False):
        log.warning("this model was trained with `mirror`, so captions are read, and given back, backwards")
    keep = "punctuation kept" in record.get("protocol", "")
    return {"keep_punctuation": keep, "language": record.get("language"), "mirror": mirror}


def reads_regions(checkpoint: Checkpoint) -> bool:
    """Whether the model gives boxes. Of a user's own class, all that is known is whether it was trained on regions."""
    if isinstance(checkpoint.model, Cliora):
        return checkpoint.model.config.grounds
    return checkpoint.extractor is not None and not is_ours(type(checkpoint.model))


def region_count(checkpoint: Checkpoint) -> int:
    return checkpoint.record.get("region_count") or 36


@lru_cache(maxsize=2)  # their models are slow to load
def extractor_named(name: str | None, device: str = "cpu", weights: Path | None = None) -> Extractor | None:
    """Which of our extractors makes features of this `name`. `weights` is a folder, or a Faster R-CNN's file."""
    folder, file = (weights, None) if weights and weights.is_dir() else (None, weights)
    ours: list[Extractor] = [OwlVitExtractor(device, folder), PatchExtractor(device, folder)]
    ours += [FasterRcnnExtractor(file, device), BlobExtractor()]
    return next((extractor for extractor in ours if extractor.name == name), None)


def extractor_of(checkpoint: Checkpoint, device: str, weights: Path | None, own: list[Extractor]) -> Extractor:
    """The extractor that the model was trained with, among the user's `own` and ours."""
    name = checkpoint.extractor
    if extractor := next((x for x in own if x.name == name), None) or extractor_named(name, device, weights):
        return extractor
    trained = f"the model was trained on features ({name or 'the authors’ own'})"
    if weights:
        raise InputError(f"{weights}: {trained} that this detector does not make")
    raise InputError(
        f"{trained} that none of the extractors here makes. Give those features with --regions, the detector with "
        "--detector-weights, or the file that defines the extractor with --systems."
    )
