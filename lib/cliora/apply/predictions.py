"""A file of predictions, matched to the captions that it is about and made ready for `evaluate`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from cliora.apply.lines import Line, format_prediction, read_prediction_lines
from cliora.boxes import rescale
from cliora.corpus.pictures import Picture, image_key
from cliora.corpus.types import Caption, Corpus
from cliora.corpus.vocabulary import UNKNOWN
from cliora.errors import InputError, unknown_name
from cliora.progress import log
from cliora.structure import Box, Parse, Span, box_by_nodes, top_down

__all__ = ["format_prediction", "read_corpus_predictions", "read_predictions", "stored_size"]

_NO_BOX: Box = (0, 0, 0, 0)  # overlaps nothing
_FAILED = Line("", ())


def read_predictions(path: Path, captions: Sequence[Caption], keep_punctuation: bool) -> list[Parse]:
    """The tree of each of `captions`, from any file that docs/parsing.md lists."""
    return list(map(_tree, captions, predicted_lines(path, captions, keep_punctuation)))


def predicted_lines(
    path: Path, captions: Sequence[Caption], keep_punctuation: bool, encoding: str | None = None
) -> list[Line]:
    """The line of each of `captions`. That of a failed or omitted one has no spans."""
    lines = [
        line._replace(image=None) if line.image else line
        for line in read_prediction_lines(path, keep_punctuation, encoding)
    ]
    if not _has_trees(lines):
        raise InputError(f"{path}: has boxes for phrases and no trees; score it against a corpus, with --split")
    if len(lines) > len(captions):
        raise InputError(f"{path}: {len(lines)} predictions for {len(captions)} reference trees")
    found = _match(lines, captions)
    for stray in _strays(lines, found)[:1]:
        raise _misspelt(stray, captions, found)
    if missing := _missing(lines, captions, found, trees=True):
        raise _incomplete(path, lines, captions, missing)
    _warn_of_failures(path, captions, found)
    return found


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

    Args:
        keep_punctuation: as `corpus` was loaded.
        annotation_pixels: the file's boxes are in the frame of the annotation, not of the stored photograph.
    """
    if split is not None and split not in corpus.splits:
        raise unknown_name("split", split, corpus.splits)
    wanted: list[str] = [split] if split else [name for name in ("val", "test") if name in corpus.splits]
    if not wanted:
        raise InputError(f"{corpus.name}: has no val or test split, so name the split to score")
    lines = _with_image_ids(read_prediction_lines(path, keep_punctuation, encoding), corpus)
    trees = _has_trees(lines)
    found = _match_splits(lines, corpus, wanted)
    missing = {name: _missing(lines, corpus.splits[name], found[name], trees) for name in wanted}
    nearest = min(wanted, key=lambda name: len(missing[name]) / max(len(corpus.splits[name]), 1))
    # The file may have lines for what the corpus has skipped.
    if len(strays := _strays(lines, [line for own in found.values() for line in own])) > len(corpus.skipped):
        raise _misspelt(strays[0], corpus.splits[nearest], found[nearest])
    parses = {}
    for name in wanted:
        captions, own = corpus.splits[name], found[name]
        if not missing[name]:
            if trees:
                _warn_of_failures(path, captions, own)
            parses[name] = _parses(path, captions, own, trees, {} if annotation_pixels else corpus.pictures)
        elif not missing[nearest] and 2 * len(missing[name]) < len(captions):
            log.warning("%s, so the %s split is not scored", _incomplete(path, lines, captions, missing[name]), name)
    if not parses:
        raise _incomplete(path, lines, corpus.splits[nearest], missing[nearest], f" of the {nearest} split")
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

    def identified(line: Line) -> Line:
        if line.image is None or line.image in corpus.pictures:
            return line
        known = spellings.get(image_key(line.image), [])
        if not known and corpus.pictures and (line.nodes or line.phrases):
            return line
        return line._replace(image=known[0] if len(known) == 1 else None)

    return list(map(identified, lines))


def _has_trees(lines: list[Line]) -> bool:
    """Boxed spans of which none lies within another, in a whole file, are given phrases and not a parser's."""
    if not any(line.nodes or line.phrases for line in lines):
        return True
    return any(after[0] < before[1] for line in lines for before, after in pairwise(top_down(line.spans or ())))


def _fits(line: Line, caption: Caption) -> bool:
    if line.image not in (None, caption.image) or len(line.tokens) != len(caption.tokens):
        return False
    pairs = zip(line.tokens, caption.tokens, strict=True)
    return line.tokens == caption.tokens or all(ours in (theirs, UNKNOWN) for ours, theirs in pairs)


def _in_order(lines: list[Line], captions: Sequence[Caption]) -> bool:
    pairs = zip(lines, captions, strict=True)
    return len(lines) == len(captions) and all(not line.tokens or _fits(line, caption) for line, caption in pairs)


def _match(lines: list[Line], captions: Sequence[Caption]) -> list[Line]:
    """The line of each caption, by position if that fits throughout, and otherwise by image and words."""
    if _in_order(lines, captions):
        return lines
    found = [_FAILED] * len(captions)
    waiting: dict[object, dict[int, Caption]] = defaultdict(dict)  # by image, by words and by length
    for index, caption in enumerate(captions):
        for key in (caption.image, caption.tokens, len(caption.tokens)):
            waiting[key][index] = caption
    for line in sorted(lines, key=lambda line: line.tokens.count(UNKNOWN)):  # the vaguest choose last
        candidates = waiting.get(line.image or (len(line.tokens) if UNKNOWN in line.tokens else line.tokens), {})
        for index, caption in candidates.items():
            if _fits(line, caption):
                found[index] = line
                for key in (caption.image, caption.tokens, len(caption.tokens)):
                    del waiting[key][index]
                break
    return found


def _match_splits(lines: list[Line], corpus: Corpus, wanted: list[str]) -> dict[str, list[Line]]:
    """The lines of every split. Each serves one caption, though another split may have a caption of the same words."""
    held_out = [name for name in ("val", "test") if name in corpus.splits]
    orders: list[Sequence[str]] = [*([name] for name in (*wanted, *corpus.splits)), held_out, list(corpus.splits)]
    for names in orders:
        if _in_order(lines, [caption for name in names for caption in corpus.splits[name]]):
            break
    else:  # the split that the file covers best chooses first
        share = {name: _match(lines, corpus.splits[name]).count(_FAILED) / len(corpus.splits[name]) for name in wanted}
        names = sorted(corpus.splits, key=lambda name: share.get(name, 2))
    found = iter(_match(lines, [caption for name in names for caption in corpus.splits[name]]))
    matched = {name: [next(found) for _ in corpus.splits[name]] for name in names}
    return {name: matched.get(name) or [_FAILED] * len(captions) for name, captions in corpus.splits.items()}


def _strays(lines: list[Line], found: list[Line]) -> list[Line]:
    used = set(map(id, found))
    return [line for line in lines if line.tokens and id(line) not in used]


def _missing(lines: list[Line], captions: Sequence[Caption], found: list[Line], trees: bool) -> list[Caption]:
    """The captions that need a line and have none, unless the file's failed parses can account for them all.

    Under three words there is no span to score, and parsers often write nothing.
    """
    absent = [caption for caption, line in zip(captions, found, strict=True) if line is _FAILED]
    needed = [caption for caption in absent if (len(caption.tokens) > 2 if trees else caption.phrases)]
    if len(absent) == len(captions):
        return absent
    return needed if len(needed) > sum(not line.tokens for line in lines) else []


def _misspelt(stray: Line, captions: Sequence[Caption], found: list[Line]) -> InputError:
    said = f"{stray.place}: spells {' '.join(stray.tokens)!r:.200}" + (
        f" for image {stray.image!r}" if stray.image else ""
    )
    if any(_fits(stray, caption) for caption in captions):
        return InputError(f"{said}, a caption that an earlier line has predicted")
    free = [caption for caption, line in zip(captions, found, strict=True) if line is _FAILED]
    if not free:
        return InputError(f"{said}, which is no caption of the references")
    near = max(free, key=lambda caption: len({*caption.tokens} & {*stray.tokens}) + (caption.image == stray.image))
    owner = f" for image {near.image!r}" if stray.image and near.image else ""
    return InputError(f"{said}, but the nearest reference ({near.place}) spells {' '.join(near.tokens)!r:.200}{owner}")


def _incomplete(
    path: Path, lines: list[Line], captions: Sequence[Caption], missing: list[Caption], of: str = ""
) -> InputError:
    return InputError(
        f"{path}: {len(lines)} predictions for {len(captions)} captions{of}; {len(missing)} have none, such as "
        f"{' '.join(missing[0].tokens)!r:.200} ({missing[0].place})"
    )


def _warn_of_failures(path: Path, captions: Sequence[Caption], found: list[Line]) -> None:
    if failed := [c for c, line in zip(captions, found, strict=True) if len(c.tokens) > 2 and not line.tokens]:
        log.warning("%s: failed parses predict no spans: %d, the first for %s", path, len(failed), failed[0].place)


def _tree(caption: Caption, line: Line) -> Parse:
    n = len(caption.tokens)
    return Parse(top_down([(0, n), *((i, i + 1) for i in range(n)), *(line.spans or ())]) if n else ())


def _parses(
    path: Path, captions: Sequence[Caption], lines: list[Line], trees: bool, pictures: Mapping[str, Picture]
) -> list[Parse]:
    """Boxes are moved from the stored size of each of `pictures` to its frame."""
    if not any(line.nodes or line.phrases for line in lines):
        return list(map(_tree, captions, lines))
    if all(max(box) <= 1 for line in lines for boxes in (line.nodes, line.phrases) for box in boxes.values()):
        raise InputError(f"{path}: no coordinate is above 1; give the boxes in pixels, not as fractions of the image")
    framed = {c.image: p for c in captions if (p := pictures.get(c.image or "")) and p.size}
    sizes = {image: stored_size(picture) for image, picture in framed.items()}
    parses, unboxed, beyond = [], 0, []
    for caption, line in zip(captions, lines, strict=True):
        nodes, phrases = (line.nodes, line.phrases) if trees else ({}, {**line.nodes, **line.phrases})
        if (size := sizes.get(caption.image)) and (frame := framed[caption.image].size):
            if any(box[2] > 1.1 * size[0] or box[3] > 1.1 * size[1] for box in (*nodes.values(), *phrases.values())):
                beyond.append(line.place)
            nodes, phrases = ({span: rescale(box, size, frame) for span, box in x.items()} for x in (nodes, phrases))
        given: dict[Span, Box] = {(0, len(caption.tokens)): _NO_BOX}
        for span, _ in caption.phrases:
            given[span] = phrases.get(span) or box_by_nodes(span, nodes) or _NO_BOX
            unboxed += given[span] is _NO_BOX
        spans = _tree(caption, line).spans if trees else ()
        boxes = tuple(nodes.get(span) or phrases.get(span, _NO_BOX) for span in spans)
        parses.append(Parse(spans, boxes or None, phrase_boxes=given))
    if unboxed:
        log.warning("%s: gives no box for %d of the phrases, which count as wrong", path, unboxed)
    if beyond:
        log.warning(
            "%s: has a box beyond the stored photograph, as %d lines do. If the boxes are in the annotation's pixels, "
            "the scores are wrong: use --annotation-pixels",
            beyond[0],
            len(beyond),
        )
    if absent := list(sizes.values()).count(None):
        log.warning(
            "%s: %d photographs are absent or unreadable, so their boxes are read in the annotation's pixels",
            path,
            absent,
        )
    return parses
