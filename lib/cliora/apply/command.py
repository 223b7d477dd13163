"""``cliora parse``: a line for each caption of a file."""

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

from cliora.apply.applying import Look, apply_all, detect
from cliora.apply.frames import stored_size
from cliora.apply.lines import format_prediction, rounded
from cliora.apply.loading import extractor_of, load_own, load_parser, reading_of, region_count
from cliora.apply.parsed import ParsedCaption
from cliora.apply.unknown_words import check_known, commonest, with_words
from cliora.boxes import rescale
from cliora.chart import cell_spans
from cliora.comparison import CompoundPcfg
from cliora.corpus import Picture
from cliora.corpus.load import read_in_order
from cliora.corpus.pictures import PictureFinder
from cliora.errors import InputError
from cliora.models import Checkpoint, Cliora
from cliora.progress import log
from cliora.regions import Regions, RegionStore
from cliora.regions.imported import find_features
from cliora.training.distributed import pick_device

# Parts double in size: the first line comes soon, and later parts have enough captions of each length for a batch.
_FIRST_PART, _LARGEST_PART, _LARGEST_WITH_REGIONS = 32, 8192, 1024
_WARNINGS = 20  # about single captions
_EXTRAS = {  # the flags that add a key to each line, and the models that can answer them
    "marginals": (Cliora, CompoundPcfg),
    "top": (Cliora, CompoundPcfg),
    "entropy": (Cliora,),
    "log_probability": (CompoundPcfg,),
    "top_regions": (Cliora,),
    "vectors": (Cliora,),
}


def parse_file(args: Namespace) -> None:
    """Print a line for every caption, in input order. `args` are the command's flags."""
    device, source = str(pick_device(args.device)), args.images or args.regions
    if args.images and not args.images.is_dir():
        raise InputError(f"{args.images}: no such folder")
    extractors = load_own(args.systems)
    checkpoint = load_parser(args.model, args.vocabulary, args.word_vectors, boxes=bool(source))
    _check_extras(args, checkpoint)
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
        _print(_in_parts(checkpoint, iter(pending), look, args), args)


def _check_extras(args: Namespace, checkpoint: Checkpoint) -> None:
    for name in filter(vars(args).get, _EXTRAS):
        flag, able = "--" + name.replace("_", "-"), _EXTRAS[name]
        if args.format != "json":
            raise InputError(f"{flag} needs --format json")
        if not isinstance(checkpoint.model, able):
            kinds = " or ".join(kind.__name__ for kind in able)
            raise InputError(f"{flag} needs a model of the class {kinds}, not {type(checkpoint.model).__name__}")
    if args.top_regions and not (args.images or args.regions):
        raise InputError("--top-regions needs --images or --regions")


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
    checkpoint: Checkpoint, pending: Iterator[ParsedCaption], look: Look | None, args: Namespace
) -> Iterator[ParsedCaption]:
    size, words, chart = _FIRST_PART, Counter[str](), any(map(vars(args).get, _EXTRAS))
    while part := list(islice(pending, size)):
        words.update(word for own in part for word in own.tokens)
        check_known(checkpoint, words, args.captions)
        yield from apply_all(checkpoint, part, look, chart=chart)
        size = min(2 * size, _LARGEST_WITH_REGIONS if look or chart else _LARGEST_PART)


def _in_stored_pixels(own: ParsedCaption) -> ParsedCaption:
    """The model saw the boxes in the corpus's frame, as in training. A line has them in the stored photograph's."""
    picture = own.picture
    if not (own.regions and isinstance(picture, Picture) and picture.size and (size := stored_size(picture))):
        return own
    move = partial(rescale, size=picture.size, new_size=size)
    regions = own.regions._replace(boxes=np.array(list(map(move, own.regions.boxes.tolist()))))
    return replace(own, parse=own.parse.with_boxes(move), regions=regions)


def _extras(own: ParsedCaption, args: Namespace) -> dict[str, Any]:
    """The further keys of a line. A caption without a tree has them too, empty."""
    extras: dict[str, Any] = {name: getattr(own, name) for name in ("entropy", "log_probability") if vars(args)[name]}
    if args.marginals:
        extras["marginals"] = [[*span, probability] for span, probability in (own.marginals or {}).items()]
    if args.top:
        try:
            extras["alternatives"] = [tree._asdict() for tree in own.top(args.top)] if own.spans else []
        except InputError as error:
            extras["alternatives"] = []
            log.warning("%s: %s; its line has no alternatives", own.caption.place, error)
    if args.top_regions:
        ranked = (own.ranked_regions(span, args.top_regions) for span in own.spans if own.attention)
        extras["regions"] = [[{"box": rounded(box), "score": score} for box, score in best] for best in ranked]
    if args.vectors:
        spans = cell_spans(len(own.tokens)) if own.spans else ()
        extras["vectors"] = [[*span, own.vector(span).astype(float).round(6).tolist()] for span in spans]
    return extras


def _print(parsed: Iterable[ParsedCaption], args: Namespace) -> None:
    """Warns of the first bad captions at once, and of the others and the unknown words at the end."""
    count, unknown, first_error = Counter[str](), Counter[str](), None
    for own in map(_in_stored_pixels, parsed):
        print(format_prediction(own.caption, own.parse, args.format, own.error, **_extras(own, args)), flush=True)
        unknown.update(own.tokens[k] for k in own.parse.unknown)
        count.update(all=1, bad=bool(own.error), seen=bool(own.regions))
        if own.error and count["bad"] <= _WARNINGS:
            first_error = first_error or f"{own.caption.place}: {own.error}"
            log.warning("%s: %s; its line has no %s", own.caption.place, own.error, "boxes" if own.spans else "tree")
    if (source := args.images or args.regions) and first_error and not count["seen"]:
        raise InputError(f"found none of the captions' images in {source}; {first_error}")
    if count["bad"] > _WARNINGS:
        log.warning("%d of %d lines have no tree or no boxes", count["bad"], count["all"])
    if unknown:
        log.warning("%d words were read as <unk> (%s); see --embed-unknown", unknown.total(), commonest(unknown))
