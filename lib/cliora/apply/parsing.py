"""What ``cliora parse`` does: a trained model, applied to a user's captions and photographs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from cliora.apply.batches import grouped_examples
from cliora.apply.loading import extractor_of, load_parser, reads_regions
from cliora.boxes import rescale
from cliora.corpus import Caption, Picture, Vocabulary, load_corpus
from cliora.corpus.files import read_caption_file
from cliora.corpus.pictures import find_pictures
from cliora.errors import InputError, unknown_name
from cliora.evaluation.predictions import stored_size
from cliora.models import Checkpoint
from cliora.progress import log
from cliora.regions import RegionStore, extract_regions, import_features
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
    checkpoint = load_parser(request.model, request.vocabulary, request.word_vectors)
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

    parses: dict[int, Parse] = {}
    for keys, examples in grouped_examples(checkpoint, {index: captions[index] for index in unseen}, {}):
        parses.update(zip(keys, predict(model, examples), strict=True))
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


def _regions(request: ParseRequest, checkpoint: Checkpoint, pictures: dict[str, Picture], scratch: Path) -> RegionStore:
    count = checkpoint.record.get("region_count", 36)
    if not reads_regions(checkpoint):
        raise InputError(f"{request.model}: this model gives trees only; leave out --images and --regions")
    if request.regions is None:
        extractor = extractor_of(checkpoint, str(pick_device(request.device)), request.detector_weights)
        return extract_regions(pictures, extractor, scratch / "regions.h5", count)
    if request.regions.is_dir():
        store = import_features(request.regions, pictures, scratch / "regions.h5", count)
    else:
        store = RegionStore(request.regions)
    checkpoint.check_features(store.extractor, store.feature_dim)
    return store
