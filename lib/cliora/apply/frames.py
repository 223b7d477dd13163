"""The frame that a file's boxes are in. A file does not say, so what the user says is checked against the corpus."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from cliora.apply.lines import Line
from cliora.boxes import iou, merge, rescale
from cliora.corpus import Caption, Picture
from cliora.errors import InputError
from cliora.evaluation.metrics import MIN_IOU

Frame = str | int  # one of these two, or the side of a grid over the photograph; a grid of 1 is fractions
STORED, ANNOTATION = "the stored photographs' pixels", "the annotation's pixels"
_SLACK = 1.1  # a box may overhang its photograph a little
_MANY = 100  # things, whose reference boxes then reach about as far as the photographs do


def stored_size(picture: Picture) -> tuple[int, int] | None:
    """The upright size of the photograph, or None if it is absent or unreadable."""
    try:
        return picture.stored_size()
    except InputError:
        return None


def in_corpus_frame(
    path: Path, captions: Sequence[Caption], lines: list[Line], pictures: Mapping[str, Picture], told: Frame
) -> list[Line]:
    """Each caption's line, with its boxes moved from the `told` frame to that of the reference boxes."""
    boxed = {c.image: pictures.get(c.image or "") for c, line in zip(captions, lines, strict=True) if line.boxes}
    stored = {image: size for image, picture in boxed.items() if picture and (size := stored_size(picture))}
    annotated = stored | {image: picture.size for image, picture in boxed.items() if picture and picture.size}
    resized = any(size != annotated[image] for image, size in stored.items())
    unsized = [image for image in boxed if image not in (stored if told == STORED else annotated)]
    if unsized and (isinstance(told, int) or (told == STORED and resized)):
        raise InputError(f"{path}: boxes {_named(told)} need the size of image {unsized[0]!r}, which cannot be read")
    sizes: dict[Frame, dict] = {STORED: annotated | stored, ANNOTATION: annotated}
    _check(path, captions, lines, sizes, told)

    def moved(line: Line, image: str | None) -> Line:
        if image not in annotated:
            return line
        size = (told, told) if isinstance(told, int) else sizes[told][image]
        nodes, phrases = (
            {span: rescale(box, size, annotated[image]) for span, box in own.items()}
            for own in (line.nodes, line.phrases)
        )
        return line._replace(nodes=nodes, phrases=phrases)

    return [moved(line, caption.image) for caption, line in zip(captions, lines, strict=True)]


def _check(path: Path, captions: Sequence[Caption], lines: list[Line], sizes: dict[Frame, dict], told: Frame) -> None:
    """Refuse boxes of which a tenth lie outside the `told` frame, or that ground far more phrases in another."""
    pairs = zip(captions, lines, strict=True)
    # One phrase for each thing in a picture: its other captions would repeat the same luck.
    things = {(c.image, p.boxes): box for c, line in pairs for p in c.phrases if (box := line.ground(p.span))}
    if not things:
        return
    boxes, references = np.array([*things.values()], float), np.array([merge(own) for _, own in things])  # [P, 4]
    top = max(max(box) for line in lines for box in line.boxes)
    unknown = (references.max() if len(things) >= _MANY else 1e9,) * 2  # the size of a picture that has only features
    extents: dict[Frame, np.ndarray] = {  # [P, 4] or [], the right and the bottom edge
        frame: np.tile([own.get(image, unknown) for image, _ in things], 2) for frame, own in sizes.items()
    }
    grids = [side for side in (told, 1, 1000, max(round(top), 1)) if isinstance(side, int)]
    extents |= {side: np.array(side) for side in grids}
    fitting = [frame for frame in (told, *extents) if (boxes > _SLACK * extents[frame]).any(1).mean() <= 0.1]
    hits = {frame: iou(boxes * extents[ANNOTATION] / extents[frame], references) >= MIN_IOU for frame in fitting}

    def beaten(frame: Frame) -> bool:
        """The margins are far beyond what chance gives a poor system, on few phrases or on many."""
        own = hits[frame]
        return any((other & ~own).sum() > 2 * (own & ~other).sum() + 2 + len(own) / 20 for other in hits.values())

    likely = 1 if top <= _SLACK else next(frame for frame in fitting if not beaten(frame))
    if likely != told:
        seen = f"ground {hits[told].sum()} of {len(things)} things" if told in hits else "lie beyond the photographs"
        raise InputError(
            f"{path}: its boxes seem to be {_named(likely)}. Read {_named(told)}, they {seen}; the largest "
            f"coordinate is {top:g}. Name their frame, or convert them: it is {STORED} unless you give "
            "--annotation-pixels or --box-grid N (the parameters annotation_pixels and box_grid)"
        )


def _named(frame: Frame) -> str:
    if isinstance(frame, str):
        return f"in {frame}"
    return "in fractions of the photograph" if frame == 1 else f"on a grid of 0 to {frame}"
