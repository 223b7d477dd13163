"""What ``cliora parse`` does: a trained model, applied to a file of captions a part at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile

from cliora.apply.batches import grouped_examples
from cliora.apply.loading import extractor_of, load_own, load_parser, reading_of, reads_regions
from cliora.apply.photographs import Photographs
from cliora.apply.unknown_words import with_words, word_source
from cliora.corpus import Caption
from cliora.corpus.load import Item, read_in_order
from cliora.errors import InputError
from cliora.models import Checkpoint
from cliora.progress import log
from cliora.structure import Parse
from cliora.training import predict
from cliora.training.distributed import pick_device

# Parts double in size: the first line comes soon, and later parts have enough captions of each length for a batch.
_FIRST_PART, _LARGEST_PART, _LARGEST_WITH_REGIONS = 32, 8192, 1024
_WARNINGS = 20  # about single captions


@dataclass(frozen=True, kw_only=True)
class ParseRequest:
    """The command's arguments."""

    captions: Path
    encoding: str | None
    model: Path | None
    systems: Path | None
    split: str | None
    images: Path | None
    regions: Path | None
    detector_weights: Path | None
    vocabulary: Path | None
    word_vectors: str | None
    embed_unknown: bool
    device: str


def parse_captions(request: ParseRequest) -> Iterator[list[tuple[Caption, Parse, str | None]]]:
    """Every caption in input order, in parts, each with its parse and why it lacks a tree or boxes, if it does."""
    device, source = pick_device(request.device), request.images or request.regions
    if request.images and not request.images.is_dir():
        raise InputError(f"{request.images}: no such folder")
    own = load_own(request.systems)
    checkpoint = load_parser(request.model, request.vocabulary, request.word_vectors)
    if source and not reads_regions(checkpoint):
        raise InputError(f"{request.model}: this model gives trees only; leave out --images and --regions")
    items: Iterable[Item] = read_in_order(
        request.captions, split=request.split, encoding=request.encoding, **reading_of(checkpoint)
    )
    if request.embed_unknown:  # the source may be gigabytes, so it is read once, for all the words
        items = list(items)
        words = (word for item in items for word in item.caption.tokens)
        checkpoint = with_words(checkpoint, words, request.word_vectors)
    checkpoint.model.to(device)
    report = _Report(checkpoint)
    with TemporaryFile() if source else nullcontext() as spool:
        photographs = Photographs(checkpoint, spool) if spool else None
        if photographs and request.images:
            photographs.extract(request.images, extractor_of(checkpoint, str(device), request.detector_weights, own))
        elif photographs and request.regions and request.regions.is_dir():
            photographs.import_features(request.regions, items := list(items))
        elif photographs and request.regions:
            photographs.open_store(request.regions)
        for part in _parts(items, _LARGEST_WITH_REGIONS if source else _LARGEST_PART):
            yield [report.note(*line) for line in _parse_part(part, checkpoint, photographs)]
    if photographs and report.first_problem and not photographs.any_found:
        raise InputError(f"found none of the captions' images in {source}; {report.first_problem}")
    report.finish(request.embed_unknown)


def _parts(items: Iterable[Item], largest: int) -> Iterator[list[Item]]:
    items, size = iter(items), _FIRST_PART
    while part := list(islice(items, size)):
        yield part
        size = min(2 * size, largest)


def _parse_part(
    items: list[Item], checkpoint: Checkpoint, photographs: Photographs | None
) -> Iterator[tuple[Caption, Parse, str | None]]:
    good = {index: item for index, item in enumerate(items) if not item.problem}
    found = photographs.regions(good) if photographs else {}
    regions = {index: own for index, own in found.items() if not isinstance(own, str)}
    parses: dict[int, Parse] = {}
    for keys, examples in grouped_examples(checkpoint, {index: item.caption for index, item in good.items()}, regions):
        try:
            parses.update(zip(keys, predict(checkpoint.model, examples), strict=True))
        except InputError:  # a user's parser may be unable to read a caption whose photograph is bad
            if photographs is None or keys[0] in regions:
                raise
    for index, item in enumerate(items):
        parse, own = parses.get(index, Parse(())), found.get(index)
        if photographs and index in regions:
            parse = photographs.in_stored_pixels(item, parse)
        yield item.caption, parse, own if isinstance(own, str) else item.problem


class _Report:
    """Warns of the first bad captions at once, and of the others and the unknown words at the end."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint, self._words = checkpoint, set(checkpoint.words)
        self._unknown: Counter[str] = Counter()
        self._captions = self._problems = self._with_unknown = 0
        self.first_problem: str | None = None

    def note(self, caption: Caption, parse: Parse, problem: str | None) -> tuple[Caption, Parse, str | None]:
        self._captions += 1
        if problem:
            self._problems += 1
            self.first_problem = self.first_problem or f"{caption.place}: {problem}"
            if self._problems <= _WARNINGS:
                log.warning("%s: %s; its line has no %s", caption.place, problem, "boxes" if parse.spans else "tree")
        if parse.spans and (unknown := [token for token in caption.tokens if token not in self._words]):
            self._with_unknown += 1
            self._unknown.update(unknown)
        return caption, parse, problem

    def finish(self, embedded: bool) -> None:
        if self._problems > _WARNINGS:
            log.warning("%d of %d lines have no tree or no boxes", self._problems, self._captions)
        if self._unknown:
            can_embed = word_source(self._checkpoint) and not embedded
            log.warning(
                "unknown words, read as <unk>: %d, in %d of %d captions (%s)%s",
                self._unknown.total(),
                self._with_unknown,
                self._captions,
                ", ".join(f"{word!r:.30}" for word, _ in self._unknown.most_common(5)),
                ". --embed-unknown reads them through the model's pretrained word vectors" if can_embed else "",
            )
