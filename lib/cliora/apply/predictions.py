"""A file of predictions, matched to the captions that it is about and made ready for `evaluate`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from cliora.apply.lines import Line, read_lines
from cliora.boxes import rescale
from cliora.corpus.pictures import Picture, image_key
from cliora.corpus.types import Caption, Corpus
from cliora.corpus.vocabulary import UNKNOWN
from cliora.errors import InputError
from cliora.progress import log
from cliora.structure import Box, Parse, box_by_nodes, top_down

_NO_BOX: Box = (0, 0, 0, 0)  # overlaps nothing
_ABSENT = Line("", ())
_BEYOND = "lines with a box beyond the stored photograph (for the annotation's pixels, use --annotation-pixels)"


def read_corpus_predictions(
    path: Path,
    corpus: Corpus,
    split: str | None = None,
    *,
    keep_punctuation: bool = False,
    annotation_pixels: bool = False,
    encoding: str | None = None,
) -> dict[str, list[Parse]]:
    """The parses of `split`, or else of each of val and test that the file covers, with boxes in the corpus's frame.

    `keep_punctuation` is as `corpus` was loaded. With `annotation_pixels`, the file's boxes are in that frame already.
    """
    splits, lines = corpus.splits, _with_image_ids(read_lines(path, keep_punctuation, encoding), corpus)
    if not (wanted := [name for name in ([split] if split else ["val", "test"]) if name in splits]):
        raise InputError(f"{corpus.name}: has no {split or 'val or test'} split; name one of {', '.join(splits)}")
    # Boxed spans of which none lies within another, in a whole file, are given phrases and not a parser's.
    nested = any(after[0] < before[1] for line in lines for before, after in pairwise(top_down(line.spans)))
    trees = nested or not any(line.nodes or line.phrases for line in lines)
    found, failed = _match_splits(lines, splits, wanted), sum(not line.tokens for line in lines)
    missing = {name: _missing(splits[name], found[name], trees, failed) for name in wanted}
    nearest = min(wanted, key=lambda name: len(missing[name]) / len(splits[name]))
    used = {id(line) for own in found.values() for line in own}
    strays = [line for line in lines if line.tokens and id(line) not in used]
    if len(strays) > len(corpus.skipped):  # the file may have lines for what the corpus has skipped
        raise InputError(_misspelt(strays[0], splits[nearest], found[nearest]))
    parses, pictures = {}, {} if annotation_pixels else corpus.pictures
    for name, lacking in missing.items():
        if not lacking:
            parses[name] = _parses(path, splits[name], found[name], trees, pictures)
            continue
        counts = f"{len(lines)} predictions for {len(splits[name])} captions; {len(lacking)} have none"
        problem = f"{path}: {counts}, such as {_spelt(lacking[0])} ({lacking[0].place})"
        if name == nearest:
            raise InputError(problem)
        if not missing[nearest] and 2 * len(lacking) < len(splits[name]):
            log.warning("%s, so the %s split is not scored", problem, name)
    return parses


def stored_size(picture: Picture) -> tuple[int, int] | None:
    """The upright size of the photograph, or None if it is absent or unreadable."""
    try:
        return picture.stored_size()
    except InputError:
        return None


def _with_image_ids(lines: list[Line], corpus: Corpus) -> list[Line]:
    """`lines`, with each image spelt as in the corpus. A name that it lacks matters only to a line with boxes."""
    spellings = defaultdict(list)
    for image in corpus.pictures:
        spellings[image_key(image)].append(image)

    def identified(line: Line) -> str | None:
        if line.image is None or line.image in corpus.pictures:
            return line.image
        if known := spellings.get(image_key(line.image)):
            return known[0] if len(known) == 1 else None
        return line.image if corpus.pictures and (line.nodes or line.phrases) else None

    return [line._replace(image=identified(line)) for line in lines]


def _fits(line: Line, caption: Caption) -> bool:
    if line.image not in (None, caption.image) or len(line.tokens) != len(caption.tokens):
        return False
    return all(ours in (theirs, UNKNOWN) for ours, theirs in zip(line.tokens, caption.tokens, strict=True))


def _match(lines: list[Line], captions: Sequence[Caption]) -> list[Line]:
    """The line of each caption, by image and words. Each line serves one caption: the first free one that it fits."""
    found = [_ABSENT] * len(captions)
    waiting: dict[object, dict[int, Caption]] = defaultdict(dict)  # by image, by words and by length
    for index, caption in enumerate(captions):
        for key in (caption.image, caption.tokens, len(caption.tokens)):
            waiting[key][index] = caption
    for line in sorted(lines, key=lambda line: line.tokens.count(UNKNOWN)):  # the vaguest choose last
        candidates = waiting[line.image or (len(line.tokens) if UNKNOWN in line.tokens else line.tokens)]
        for index, caption in candidates.items():
            if _fits(line, caption):
                found[index] = line
                for key in (caption.image, caption.tokens, len(caption.tokens)):
                    del waiting[key][index]
                break
    return found


def _match_splits(lines: list[Line], splits: dict[str, list[Caption]], wanted: list[str]) -> dict[str, list[Line]]:
    """The lines of every split: by position, if they fit some splits throughout, and otherwise by `_match`."""
    held_out = [name for name in ("val", "test") if name in splits]
    orders: list[Sequence[str]] = [*([name] for name in (*wanted, *splits)), held_out, list(splits)]
    for names in orders:
        pairs = zip(lines, captions := [caption for name in names for caption in splits[name]], strict=False)
        if len(lines) == len(captions) and all(not line.tokens or _fits(line, caption) for line, caption in pairs):
            found = iter(lines)
            break
    else:  # two splits may have a caption of the same words, so the one that the file covers best chooses first
        share = {name: _match(lines, splits[name]).count(_ABSENT) / len(splits[name]) for name in wanted}
        names = sorted(splits, key=lambda name: share.get(name, 2))
        found = iter(_match(lines, [caption for name in names for caption in splits[name]]))
    matched = {name: [next(found) for _ in splits[name]] for name in names}
    return {name: matched.get(name) or [_ABSENT] * len(captions) for name, captions in splits.items()}


def _missing(captions: Sequence[Caption], found: list[Line], trees: bool, failed: int) -> list[Caption]:
    """The captions that need a line and have none, unless the file's `failed` parses can account for them all.

    Under three words there is no span to score, and parsers often write nothing.
    """
    absent = [caption for caption, line in zip(captions, found, strict=True) if line is _ABSENT]
    needed = [caption for caption in absent if (len(caption.tokens) > 2 if trees else caption.phrases)]
    if len(absent) == len(captions):
        return absent
    return needed if len(needed) > failed else []


def _spelt(own: Line | Caption) -> str:
    return f"{' '.join(own.tokens)!r:.200}" + (f" for image {own.image!r}" if own.image else "")


def _misspelt(stray: Line, captions: Sequence[Caption], found: list[Line]) -> str:
    said = f"{stray.place}: spells {_spelt(stray)}"
    if any(_fits(stray, caption) for caption in captions):
        return f"{said}, a caption that an earlier line has predicted"
    if not (free := [caption for caption, line in zip(captions, found, strict=True) if line is _ABSENT]):
        return f"{said}, which is no caption of the references"
    near = max(free, key=lambda caption: len({*caption.tokens} & {*stray.tokens}) + (caption.image == stray.image))
    return f"{said}, but the nearest reference ({near.place}) spells {_spelt(near)}"


def _parses(
    path: Path, captions: Sequence[Caption], lines: list[Line], trees: bool, pictures: Mapping[str, Picture]
) -> list[Parse]:
    """Boxes are moved from the stored size of each of `pictures` to its frame."""
    boxes = [box for line in lines for box in (*line.nodes.values(), *line.phrases.values())]
    if boxes and max(map(max, boxes)) <= 1 and any(caption.phrases for caption in captions):
        raise InputError(f"{path}: no coordinate is above 1; give the boxes in pixels, not as fractions of the image")
    framed = {c.image: p for c in captions if boxes and (p := pictures.get(c.image or "")) and p.size}
    sizes = {image: stored_size(picture) for image, picture in framed.items()}
    parses, doubts = [], defaultdict(list)  # each doubt's places
    for caption, line in zip(captions, lines, strict=True):
        n = len(caption.tokens)
        nodes, phrases = (line.nodes, line.phrases) if trees else ({}, {**line.nodes, **line.phrases})
        spans = top_down([(0, n), *((i, i + 1) for i in range(n)), *line.spans]) if trees and n else ()
        if trees and n > 2 and not line.tokens:
            doubts["failed parses, which predict no spans"].append(caption.place)
        if not boxes:
            parses.append(Parse(spans))
            continue
        if (size := sizes.get(caption.image)) and (frame := framed[caption.image].size):
            if any(box[2] > 1.1 * size[0] or box[3] > 1.1 * size[1] for box in (*nodes.values(), *phrases.values())):
                doubts[_BEYOND].append(line.place)
            nodes, phrases = ({span: rescale(box, size, frame) for span, box in x.items()} for x in (nodes, phrases))
        elif caption.image in sizes:
            doubts["lines read in the annotation's pixels, for want of a readable photograph"].append(caption.place)
        given = {(0, n): _NO_BOX}
        for span, _ in caption.phrases:
            given[span] = phrases.get(span) or box_by_nodes(span, nodes) or _NO_BOX
            if given[span] is _NO_BOX:
                doubts["phrases without a box, which count as wrong"].append(caption.place)
        of_nodes = tuple(nodes.get(span) or phrases.get(span, _NO_BOX) for span in spans)
        parses.append(Parse(spans, of_nodes or None, phrase_boxes=given))
    for doubt, places in doubts.items():
        log.warning("%s: %s: %d, the first for %s", path, doubt, len(places), places[0])
    return parses
