"""`cliora.parse`, for captions and photographs from Python, and ``cliora parse``, for a file of them."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from dbm import dumb
from functools import partial
from itertools import islice
from pathlib import Path
from shelve import Shelf
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from cliora.apply.applying import Look, ParsedCaption, apply_all, detect
from cliora.apply.frames import stored_size
from cliora.apply.lines import format_prediction
from cliora.apply.loading import extractor_of, load_own, load_parser, reading_of, region_count
from cliora.apply.unknown_words import check_known, commonest, with_words
from cliora.boxes import rescale
from cliora.corpus import Caption, Picture
from cliora.corpus.load import read_in_order
from cliora.corpus.pictures import PictureFinder, upright
from cliora.corpus.segmenting import segment
from cliora.corpus.text import check_length, is_punctuation, tokenise
from cliora.errors import InputError
from cliora.models import Checkpoint
from cliora.progress import Progress, log
from cliora.regions import Regions, RegionStore
from cliora.regions.imported import find_features
from cliora.training.distributed import pick_device

Photograph = str | Path | Image.Image | np.ndarray
# Parts double in size: the first line comes soon, and later parts have enough captions of each length for a batch.
_FIRST_PART, _LARGEST_PART, _LARGEST_WITH_REGIONS = 32, 8192, 1024
_WARNINGS = 20  # about single captions


def parse(
    caption: str | Iterable[str],
    image: Photograph | Iterable[Photograph | None] | None = None,
    *,
    model: str | Path | None = None,
    systems: str | Path | None = None,
    embed_unknown: bool = False,
    word_vectors: str | Path | None = None,
    detector_weights: str | Path | None = None,
    device: str = "cpu",
) -> ParsedCaption | list[ParsedCaption]:
    """Parse a caption, and ground it in `image` if there is one. A list of either gives a list.

    In a list, a bad caption or photograph raises nothing: its result says why in `error`. Captions whose
    words the model almost wholly does not know, such as another language's, are refused.

    Args:
        image: a file, a PIL image, or an array of uint8 pixels; one for all captions, or one (or None) for each.
            The first use downloads the detector, which then sees each photograph once.
        model: a checkpoint, in place of the English model that ships with the package.
        systems: the Python file that defines the model's class or its extractor, if they are your own. It is run.
        embed_unknown: read words that the model was not trained on through its pretrained word vectors.
        word_vectors: where those are, if not where the checkpoint says.
        detector_weights: a local copy of the detector.
    """
    texts, images, alone = _paired(caption, image)
    photographs = {id(own): _photograph(own) for own in images if own is not None}
    model, systems, detector_weights = (Path(x).expanduser() if x else None for x in (model, systems, detector_weights))
    extractors, device = load_own(systems), str(pick_device(device))
    checkpoint = load_parser(model, boxes=bool(photographs))
    pending, reading = [], reading_of(checkpoint)
    for text, own in zip(texts, images, strict=True):
        try:
            pending.append(ParsedCaption(read_caption(text, **reading), picture=photographs.get(id(own))))
        except InputError as error:
            pending.append(ParsedCaption(Caption(()), error=str(error)))
    check_known(checkpoint, words := Counter(word for own in pending for word in own.tokens), "the text")
    if embed_unknown:
        checkpoint = with_words(checkpoint, words, word_vectors)
    checkpoint.model.to(device)

    def look(own: ParsedCaption) -> ParsedCaption:
        progress.advance()
        return detect(checkpoint, extractor, seen, own)

    if photographs:
        extractor, seen = extractor_of(checkpoint, device, detector_weights, extractors), dict[str, Regions]()
        progress = Progress("regions", sum(not own.error for own in pending))
    results = apply_all(checkpoint, pending, look if photographs else None)
    errors = {index: own.error for index, own in enumerate(results) if own.error}
    if alone and errors:
        raise InputError(errors[0])
    if errors:
        log.warning("%d captions have an error; the first is at index %d: %s", len(errors), *min(errors.items()))
    if alone and (picture := results[0].picture):  # its pixels outlive its file
        return replace(results[0], picture=picture.open() if isinstance(picture, Picture) else upright(picture))
    return results[0] if alone else results


def _paired(caption: Any, image: Any) -> tuple[list, list, bool]:
    """Equally many captions and images, and whether the caller gave no list."""
    one_caption = isinstance(caption, str) or not isinstance(caption, Iterable)
    pixels = isinstance(image, np.ndarray) and image.ndim < 4 and image.dtype.kind not in "OU"
    one_image = pixels or isinstance(image, str) or not isinstance(image, Iterable)
    texts, images = [caption] if one_caption else list(caption), [image] if one_image else list(image)
    if not (one_caption or one_image) and len(texts) != len(images):
        raise InputError(f"{len(images)} images for {len(texts)} captions; give one image, or one for each caption")
    count = len(images if one_caption else texts)
    return texts * count if one_caption else texts, images * count if one_image else images, one_caption and one_image


def _photograph(image: object) -> Picture | Image.Image:
    if isinstance(image, str | Path):
        return Picture(Path(image).expanduser())
    if isinstance(image, Image.Image):
        return image
    if not isinstance(image, np.ndarray):
        raise InputError(f"an image must be a file, a PIL image or an array, not {type(image).__name__}")
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,), (4,)) or not image.size:
        raise InputError(f"an image array must be uint8, [H, W] or [H, W, 3 or 4]; not {image.dtype}, {image.shape}")
    return Image.fromarray(image)


def read_caption(text: str, keep_punctuation: bool, language: str | None, mirror: bool = False) -> Caption:
    if not isinstance(text, str):
        raise InputError(f"a caption must be text, not {text!r:.60}")
    caption = segment(Caption(tokenise(text)), language)
    if all(map(is_punctuation, caption.tokens)):
        raise InputError(f"the caption {text!r:.60} has no words")
    caption = caption if keep_punctuation else caption.without_punctuation()
    check_length(caption.tokens, f"{text!r:.40}…")
    return caption.mirrored() if mirror else caption


def parse_file(args: Namespace) -> None:
    """Print a line for every caption, in input order. `args` are the command's flags."""
    device, source = str(pick_device(args.device)), args.images or args.regions
    if args.images and not args.images.is_dir():
        raise InputError(f"{args.images}: no such folder")
    extractors = load_own(args.systems)
    checkpoint = load_parser(args.model, args.vocabulary, args.word_vectors, boxes=bool(source))
    items = read_in_order(args.captions, split=args.split, encoding=args.encoding, **reading_of(checkpoint))
    pending: Iterable[ParsedCaption] = (ParsedCaption(x.caption, picture=x.picture, error=x.problem) for x in items)
    if args.embed_unknown:  # the source may be gigabytes, so it is read once, for all the words
        pending = list(pending)
        check_known(checkpoint, words := Counter(word for own in pending for word in own.tokens), args.captions)
        checkpoint = with_words(checkpoint, words, args.word_vectors)
    checkpoint.model.to(device)
    with TemporaryDirectory() as folder, Shelf[Regions](dumb.open(f"{folder}/seen")) as seen:  # type: ignore[arg-type]
        look: Look | None = None
        if args.images:
            extractor = extractor_of(checkpoint, device, args.detector_weights, extractors)
            look = partial(_photographed, PictureFinder(args.images), partial(detect, checkpoint, extractor, seen))
        elif args.regions and args.regions.is_dir():
            _import_features(checkpoint, args.regions, pending := list(pending), seen)
            look = partial(_looked_up, seen)
        elif args.regions:
            store = RegionStore(args.regions)
            checkpoint.check_features(store.extractor, store.feature_dim)
            look = partial(_looked_up, store)
        _print(_in_parts(checkpoint, iter(pending), look, args.captions), args.format, source)


def _photographed(finder: PictureFinder, look: Look, own: ParsedCaption) -> ParsedCaption:
    if not own.caption.image:
        return replace(own, error="the caption names no image")
    try:
        path = finder(own.caption.image).path
    except InputError as error:  # the name fits two files
        return replace(own, error=str(error))
    return look(replace(own, picture=Picture(path, own.picture.size if own.picture else None)))


def _import_features(checkpoint: Checkpoint, folder: Path, pending: list[ParsedCaption], seen: Shelf[Regions]) -> None:
    named = {own.caption.image: own.picture for own in pending if own.caption.image}
    pictures = {name: own if isinstance(own, Picture) else Picture(Path(name)) for name, own in named.items()}
    if (features := find_features(folder, pictures)) is None:
        raise InputError(f"{folder}: has no features in any of the layouts that docs/data.md lists")
    count = region_count(checkpoint)
    for image, found in features.read(features.files, pictures):
        checkpoint.check_features(features.name, found.features.shape[-1])
        seen.setdefault(image, Regions(found.boxes[:count], found.features[:count], found.labels[:count]))


def _looked_up(regions: RegionStore | Shelf[Regions], own: ParsedCaption) -> ParsedCaption:
    try:
        return replace(own, regions=regions[own.caption.image or ""])
    except (InputError, KeyError):
        return replace(own, error=f"there are no features for image {own.caption.image!r}")


def _in_parts(
    checkpoint: Checkpoint, pending: Iterator[ParsedCaption], look: Look | None, path: Path
) -> Iterator[ParsedCaption]:
    size, words = _FIRST_PART, Counter[str]()
    while part := list(islice(pending, size)):
        words.update(word for own in part for word in own.tokens)
        check_known(checkpoint, words, path)
        yield from apply_all(checkpoint, part, look, chart=False)
        size = min(2 * size, _LARGEST_WITH_REGIONS if look else _LARGEST_PART)


def _print(parsed: Iterable[ParsedCaption], form: str, source: Path | None) -> None:
    """Warns of the first bad captions at once, and of the others and the unknown words at the end."""
    count, unknown, first_error = Counter[str](), Counter[str](), None
    for own in parsed:
        parse, picture = own.parse, own.picture
        # The model saw the boxes in the corpus's frame, as in training. A line has them in the stored photograph's.
        if own.regions and isinstance(picture, Picture) and picture.size and (size := stored_size(picture)):
            parse = parse.with_boxes(partial(rescale, size=picture.size, new_size=size))
        print(format_prediction(own.caption, parse, form, own.error), flush=True)
        unknown.update(own.tokens[k] for k in parse.unknown)
        count.update(all=1, bad=bool(own.error), seen=bool(own.regions))
        if own.error and count["bad"] <= _WARNINGS:
            first_error = first_error or f"{own.caption.place}: {own.error}"
            log.warning("%s: %s; its line has no %s", own.caption.place, own.error, "boxes" if own.spans else "tree")
    if source and first_error and not count["seen"]:
        raise InputError(f"found none of the captions' images in {source}; {first_error}")
    if count["bad"] > _WARNINGS:
        log.warning("%d of %d lines have no tree or no boxes", count["bad"], count["all"])
    if unknown:
        log.warning("%d words were read as <unk> (%s); see --embed-unknown", unknown.total(), commonest(unknown))
