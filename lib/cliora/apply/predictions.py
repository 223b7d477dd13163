"""A file of predictions, matched to the captions that it is about and made ready for `evaluate`; ``cliora score``."""

from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import pairwise
from operator import and_
from pathlib import Path
from typing import Any

from cliora.apply.frames import ANNOTATION, STORED, in_corpus_frame
from cliora.apply.lines import Line, read_lines
from cliora.corpus import Caption, Corpus, load_corpus, read_trees
from cliora.corpus.pictures import image_key
from cliora.corpus.vocabulary import UNKNOWN
from cliora.errors import InputError, unknown_name
from cliora.evaluation import evaluate, protocol, trivial_parses
from cliora.progress import log
from cliora.structure import Box, Parse, top_down

_NO_BOX: Box = (0, 0, 0, 0)  # overlaps nothing
_ABSENT = Line("", ())


class Predicted(list[Parse]):
    """A split's parses, with the number of its ``failed_parses`` and of its ``phrases_without_box``."""

    lacks: dict[str, int]


def read_corpus_predictions(
    path: Path,
    corpus: Corpus,
    split: str | None = None,
    *,
    keep_punctuation: bool = False,
    annotation_pixels: bool = False,
    box_grid: int | None = None,
    encoding: str | None = None,
) -> dict[str, Predicted]:
    """The parses of `split`, or else of each of val and test that the file covers, with boxes in the corpus's frame.

    `keep_punctuation` is as `corpus` was loaded. The file's boxes are in the stored photographs' pixels, unless they
    are in `annotation_pixels` or run from 0 to `box_grid` across and down each photograph.
    """
    if box_grid is not None and (box_grid < 1 or annotation_pixels):
        raise InputError("a box grid is a whole number from 1 up, and does not go with the annotation's pixels")
    frame = box_grid or (ANNOTATION if annotation_pixels else STORED)
    splits, lines = corpus.splits, _with_image_ids(read_lines(path, keep_punctuation, encoding), corpus)
    if not (wanted := [name for name in ([split] if split else ["val", "test"]) if name in splits]):
        raise InputError(f"{corpus.name}: has no {split or 'val or test'} split; name one of {', '.join(splits)}")
    # Boxed spans of which none lies within another, in a whole file, are given phrases and not a parser's.
    nested = any(after[0] < before[1] for line in lines for before, after in pairwise(top_down(line.spans)))
    trees = nested or not any(line.boxes for line in lines)
    if not trees:
        lines = [line._replace(nodes={}, phrases={**line.nodes, **line.phrases}) for line in lines]
    found, failed = _match_splits(lines, splits, wanted), sum(not line.tokens for line in lines)
    missing = {name: _missing(splits[name], found[name], trees, failed) for name in wanted}
    nearest = min(wanted, key=lambda name: len(missing[name]) / len(splits[name]))
    used = {id(line) for own in found.values() for line in own}
    strays = [line for line in lines if line.tokens and id(line) not in used]
    if len(strays) > len(corpus.skipped):  # the file may have lines for what the corpus has skipped
        said = f"{strays[0].place}: spells {_spelt(strays[0])}"
        raise InputError(f"{said}, which is no caption of the references, or one that an earlier line has predicted")
    parses = {}
    for name, lacking in missing.items():
        if not lacking:
            framed = in_corpus_frame(path, splits[name], found[name], corpus.pictures, frame)
            parses[name] = _parses(path, splits[name], framed, trees)
            continue
        counts = f"{len(lines)} predictions for {len(splits[name])} captions; {len(lacking)} have none"
        problem = f"{path}: {counts}, such as {_spelt(lacking[0])} ({lacking[0].place})"
        if name == nearest:
            raise InputError(problem)
        if not missing[nearest] and 2 * len(lacking) < len(splits[name]):
            log.warning("%s, so the %s split is not scored", problem, name)
    return parses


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
        return line.image if corpus.pictures and line.boxes else None

    return [line._replace(image=identified(line)) for line in lines]


def _fits(line: Line, caption: Caption) -> bool:
    if line.image not in (None, caption.image) or len(line.tokens) != len(caption.tokens):
        return False
    return all(ours in (theirs, UNKNOWN) for ours, theirs in zip(line.tokens, caption.tokens, strict=True))


def _match(lines: list[Line], captions: Sequence[Caption]) -> list[Line]:
    """The line of each caption, by image and words. Each line serves one caption: the first free one that it fits."""
    found, groups, members = [_ABSENT] * len(captions), defaultdict(list), defaultdict(list)
    for line in sorted(lines, key=lambda line: (not line.image, line.tokens.count(UNKNOWN))):  # the vaguest choose last
        groups[len(line.tokens), line.image or (None if UNKNOWN in line.tokens else line.tokens)].append(line)
    for index, caption in enumerate(captions):
        for key in {caption.image, caption.tokens, None}:
            members[len(caption.tokens), key].append(index)
    for group, own in groups.items():
        # Sets of the group's captions are the bits of a number, so that a line is not compared with each caption.
        indices, having = [index for index in members[group] if found[index] is _ABSENT], Counter[tuple[int, str]]()
        for bit, index in enumerate(indices):
            for word in enumerate(captions[index].tokens):
                having[word] |= 1 << bit
        free = (1 << len(indices)) - 1
        for line in own:
            if fits := reduce(and_, (having[word] for word in enumerate(line.tokens) if word[1] != UNKNOWN), free):
                free ^= (first := fits & -fits)
                found[indices[first.bit_length() - 1]] = line
    return found


def _check_told_apart(lines: list[Line], captions: Sequence[Caption]) -> None:
    """Lines that read alike went to their captions by chance, which matters if both the captions and they differ."""
    first: dict[object, tuple[Line, Caption]] = {}
    for line, caption in zip(lines, captions, strict=True):
        other, its = first.setdefault((line.image, line.tokens), (line, caption))
        if line.tokens and its.tokens != caption.tokens and {*line.spans} != {*other.spans}:
            raise InputError(
                f"{line.place}: spells {_spelt(line)}, as does {other.place}, so either could be {its.place} or "
                f"{caption.place}. Write the words in place of {UNKNOWN}, or put the lines in the references' order"
            )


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
        chosen = _match(lines, captions := [caption for name in names for caption in splits[name]])
        _check_told_apart(chosen, captions)
        found = iter(chosen)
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


def _parses(path: Path, captions: Sequence[Caption], lines: list[Line], trees: bool) -> Predicted:
    """What a system failed at counts against it, but a score of little else would say nothing of the system."""
    pairs, parses = list(zip(captions, lines, strict=True)), Predicted()
    needed = [(caption, line) for caption, line in pairs if trees and len(caption.tokens) > 2]
    failed = [line.place or caption.place for caption, line in needed if not line.spans]
    if 2 * len(failed) > len(needed):
        raise InputError(f"{path}: {len(failed)} of {len(needed)} parses failed, too many to score; see {failed[0]}")
    grounds, phrases = any(line.boxes for line in lines), [(span, line) for c, line in pairs for span, _ in c.phrases]
    unboxed = [line for span, line in phrases if grounds and not line.ground(span)]
    if blind := next((line for line in unboxed if line.error), None):
        raise InputError(f"{blind.place}: has no boxes ({blind.error}), so grounding would be understated")
    if unboxed and any(line.inner_only for line in lines):
        log.warning("%s: only its trees are scored, as the release's format has no box for some phrases", path)
        grounds, unboxed = False, []
    if len(unboxed) > 0.9 * len(phrases):
        raise InputError(f"{path}: {len(unboxed)} of {len(phrases)} phrases have no box, too many to score")
    parses.lacks = {"failed_parses": len(failed)} if trees else {}
    parses.lacks |= {"phrases_without_box": len(unboxed)} if grounds else {}
    if failed or unboxed:
        log.warning("%s: %d failed parses and %d phrases without a box count as wrong", path, len(failed), len(unboxed))
    for caption, line in pairs:
        n = len(caption.tokens)
        spans = top_down([(0, n), *((i, i + 1) for i in range(n)), *line.spans]) if trees and n else ()
        if not grounds:
            parses.append(Parse(spans))
            continue
        given = {(0, n): _NO_BOX} | {span: line.ground(span) or _NO_BOX for span, _ in caption.phrases}
        of_nodes = tuple(line.nodes.get(span) or line.phrases.get(span, _NO_BOX) for span in spans)
        parses.append(Parse(spans, of_nodes or None, phrase_boxes=given))
    return parses


def score(args: Namespace) -> dict[str, Any]:
    """`args` are the command's flags. Without a split, it is the held-out one that the predictions cover."""
    path, split = args.references, args.split
    reading = {"keep_punctuation": args.keep_punctuation, "encoding": args.encoding}
    if is_corpus := split or path.is_dir():
        corpus = load_corpus(path, **reading)
    else:
        split, corpus = "test", Corpus(path.name, path.parent, {"test": read_trees(path, **reading)})
    if split and split not in corpus.splits:
        raise unknown_name("split", split, corpus.splits)
    found: Mapping[str, list[Parse]]
    if args.pred:
        frame = {"annotation_pixels": args.annotation_pixels, "box_grid": args.box_grid}
        found = read_corpus_predictions(args.pred, corpus, split, **frame, **reading)
    else:
        found = {split: trivial_parses(corpus.splits[split], args.baseline, args.seed)} if split else {}
    if len(found) != 1:
        raise InputError(f"{path}: say which split to score, with --split ({', '.join(found or corpus.splits)})")
    ((split, parses),) = found.items()
    captions = corpus.splits[split]
    if wordless := [caption.place for caption in captions if not caption.tokens]:
        log.warning("trees without words are left out: %d, the first at %s", len(wordless), wordless[0])
    scores = {name: value for name, value in evaluate(captions, parses).items() if not name.startswith("recall_")}
    if not scores:
        lacks = "boxed phrases" if parses[0].phrase_boxes else "reference trees with words"
        raise InputError(f"{path}: has no {lacks}{f' in its {split} split' if is_corpus else ''}, so nothing is scored")
    counts: dict[str, Any] = {"captions": len(captions) - len(wordless)}
    if is_corpus:
        counts = {"split": split, **counts, "boxed_phrases": sum(len(caption.phrases) for caption in captions)}
    counts |= parses.lacks if isinstance(parses, Predicted) else {}
    return scores | counts | {"protocol": protocol(args.keep_punctuation)}
