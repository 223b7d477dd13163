"""What ``cliora parse`` does: a trained model, applied to a user's captions and photographs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from cliora.apply.applying import SHIPPED_MODEL, encoded, extractor_named, reads_regions
from cliora.boxes import rescale
from cliora.corpus import Caption, Picture, Vocabulary, load_corpus
from cliora.corpus.files import read_caption_file
from cliora.corpus.json_captions import parse_json
from cliora.corpus.pictures import find_pictures
from cliora.corpus.text import read_text
from cliora.corpus.vectors import read_vectors
from cliora.corpus.vocabulary import UNKNOWN
from cliora.errors import InputError, unknown_name
from cliora.evaluation.predictions import stored_size
from cliora.models import Checkpoint, Parser, import_released, load_checkpoint
from cliora.progress import log
from cliora.regions import RegionStore, extract_regions, import_features
from cliora.storage import require
from cliora.structure import Parse
from cliora.training import Examples, predict
from cliora.training.distributed import pick_device


@dataclass(frozen=True, kw_only=True)
class ParseRequest:
    """The command's arguments."""

    captions: Path
    model: Path | None
    split: str | None
    images: Path | None
    regions: Path | None
    detector_weights: Path | None
    vocabulary: Path | None
    word_vectors: Path | None
    device: str


def parse_captions(request: ParseRequest) -> Iterator[tuple[Caption, Parse]]:
    """Every caption with its parse, in input order. A caption without words has an empty one."""
    device = pick_device(request.device)
    captions, pictures = _read_captions(request)
    checkpoint = _read_model(request)
    if not isinstance(checkpoint.model, Parser):
        raise InputError(f"{request.model}: this model does not parse captions")
    model, vocabulary = checkpoint.model.to(device), Vocabulary(checkpoint.words)
    seen, unseen = [], []
    for index, caption in enumerate(captions):
        if not caption.tokens:
            log.warning("%s: the caption has no words, so its tree is empty", caption.place)
        elif caption.image and (request.regions or (request.images and pictures[caption.image].path.is_file())):
            seen.append(index)
        else:
            unseen.append(index)
    if unseen and (request.images or request.regions):
        problems = [f"{captions[i].place}: found no image {captions[i].image or 'name'!r}" for i in unseen]
        if not seen:
            raise InputError(f"{problems[0]}, nor any other, in {request.images or request.regions}")
        for problem in problems:
            log.warning("%s, so the caption has no boxes", problem)

    def tokens(indices: list[int]) -> list[list[int]]:
        return [vocabulary.encode(captions[index].tokens) for index in indices]

    sentences = encoded(checkpoint, [captions[index].tokens for index in unseen])
    parses = dict(zip(unseen, predict(model, Examples(tokens(unseen), sentences=sentences)), strict=True))
    if seen:
        images = [captions[index].image or "" for index in seen]
        with TemporaryDirectory() as scratch:
            store = _regions(request, checkpoint, {image: pictures[image] for image in images}, Path(scratch))
            parses.update(zip(seen, predict(model, Examples(tokens(seen), images, store)), strict=True))
    for index, caption in enumerate(captions):
        parse, picture = parses.get(index, Parse(())), pictures.get(caption.image or "")
        if parse.boxes and picture and picture.size and (size := stored_size(picture)):
            parse = parse.with_boxes(partial(rescale, size=picture.size, new_size=size))
        yield caption, parse


def _read_captions(request: ParseRequest) -> tuple[list[Caption], dict[str, Picture]]:
    if request.images and not request.images.is_dir():
        raise InputError(f"{request.images}: no such folder")
    known: dict[str, Picture] = {}
    if request.captions.is_dir() or request.split:
        corpus = load_corpus(request.captions)
        if request.split and request.split not in corpus.splits:
            raise unknown_name("split", request.split, corpus.splits)
        for entry in corpus.skipped:
            log.warning("skipped %s", entry)
        captions = [c for name, split in corpus.splits.items() if request.split in (None, name) for c in split]
        known = corpus.pictures
    else:
        captions = [record.caption.without_punctuation() for record in read_caption_file(request.captions)[1]]
    names = dict.fromkeys(caption.image for caption in captions if caption.image)
    if request.images:
        return captions, find_pictures(names, request.images)
    return captions, {name: known.get(name, Picture(Path(name))) for name in names}


def _read_model(request: ParseRequest) -> Checkpoint:
    if request.model is None:
        return load_checkpoint(SHIPPED_MODEL)
    with require(request.model).open("rb") as file:
        start = file.read(9)
    if start[8:] == b"{" or not start.startswith((b"PK", b"\x80")):  # safetensors, or nothing that we know
        return load_checkpoint(request.model)
    if request.vocabulary is None:
        raise InputError(f"{request.model}: the release's checkpoints hold no words; give --vocabulary flickr.dic.json")
    index = parse_json(read_text(request.vocabulary), request.vocabulary)
    numbered = isinstance(index, dict) and all(type(number) is int for number in index.values())
    if not numbered or sorted(index.values()) != list(range(len(index))) or UNKNOWN not in index:
        raise InputError(f"{request.vocabulary}: expected an object that numbers its words from 0, {UNKNOWN} too")
    words, table = tuple(sorted(index, key=index.get)), None
    if request.word_vectors:
        found = read_vectors([*map(str.lower, words), "a"], request.word_vectors)
        if "a" not in found:
            raise InputError(f"{request.word_vectors}: has no vector for 'a', which the release gives to missing words")
        table = torch.tensor(np.stack([found.get(word.lower(), found["a"]) for word in words]))
    model = import_released(request.model, table)
    if model.config.vocabulary_size != len(words):
        raise InputError(f"{request.vocabulary}: {len(words)} words for a model of {model.config.vocabulary_size}")
    return Checkpoint(model, words)


def _regions(request: ParseRequest, checkpoint: Checkpoint, pictures: dict[str, Picture], scratch: Path) -> RegionStore:
    count = checkpoint.record.get("region_count", 36)
    if not reads_regions(checkpoint):
        raise InputError(f"{request.model}: this model gives trees only; leave out --images and --regions")
    if request.regions is None:
        if extractor := extractor_named(
            checkpoint.extractor, str(pick_device(request.device)), request.detector_weights
        ):
            return extract_regions(pictures, extractor, scratch / "regions.h5", count)
        raise InputError(
            f"{request.model}: was trained on features ({checkpoint.extractor or 'the authors’ own'}) that none of "
            "the extractors here makes. Give those features with --regions, or a Faster R-CNN's --detector-weights."
        )
    if request.regions.is_dir():
        store = import_features(request.regions, pictures, scratch / "regions.h5", count)
    else:
        store = RegionStore(request.regions)
    checkpoint.check_features(store.extractor, store.feature_dim)
    return store
