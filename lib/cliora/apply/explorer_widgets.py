"""The explorer's widgets of its own, and a parse with its mistakes as the browser is sent it."""

import base64
import html
import io
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from threading import Event, Thread
from typing import Any, NamedTuple

import ipywidgets
import traitlets
from anywidget import AnyWidget
from PIL import Image

from cliora.apply.parsed import ParsedCaption
from cliora.boxes import iou, merge
from cliora.corpus import Caption, Picture
from cliora.evaluation.metrics import MIN_IOU, reference_spans
from cliora.figures.marks import COLOURS, crossing, marks_of
from cliora.structure import Box, Parse, Span

FORMATS = {"png": "PNG", "pdf": "PDF", "tex": "LaTeX"}


class Mistake(NamedTuple):
    """A reference constituent that a tree lacks or, with the two boxes, a phrase that is grounded wrongly."""

    span: Span
    box: Box | None = None
    reference: Box | None = None


class Upload(AnyWidget):
    """A file button that takes more than Jupyter's 10 MiB. A file of over `limit` bytes arrives without its content."""

    _esm = Path(__file__).with_name("explorer_upload.js")
    limit = traitlets.Int(100_000_000).tag(sync=True)
    value = traitlets.Tuple()  # none, or one dict with a name, a size and the content

    def __init__(self) -> None:
        super().__init__()
        self._content = bytearray()
        self.on_msg(self._receive)

    def _receive(self, _: Any, piece: dict[str, Any], buffers: list[memoryview]) -> None:
        self._content[piece["start"] :] = b"".join(buffers)
        if piece["last"]:
            self.value = ()  # or the same file would be no change
            self.value = ({"name": piece["name"], "size": piece["size"], "content": bytes(self._content)},)


class ParseView(AnyWidget):
    """Draws the `rows` of `describe`, or else the picture. A click sets `selected`; a save button sends a message."""

    _esm, _css = Path(__file__).with_name("explorer.js"), Path(__file__).with_name("explorer.css")
    rows = traitlets.List[dict[str, Any]]().tag(sync=True)
    picture = traitlets.Unicode().tag(sync=True)  # a data URL
    selected = traitlets.List([0, 1]).tag(sync=True)
    wrong_box = traitlets.Bool(False).tag(sync=True)  # it is that span's wrong box, and not its node, that is selected
    stale = traitlets.Bool(False).tag(sync=True)  # the controls ask for something else, which failed
    formats = traitlets.Dict(FORMATS).tag(sync=True)


class Message(ipywidgets.HTML):
    """The line that says what is wrong, what to do next, or what is being done."""

    def say(self, text: str) -> None:
        self.value = html.escape(text)

    @contextmanager
    def during(self, text: str, detail: Callable[[], str] = str) -> Iterator[None]:
        """Say `text` twice a second, with the time so far and the `detail`. So a quick step says nothing."""
        started, done = time.monotonic(), Event()

        def tick() -> None:
            while not done.wait(0.5):
                self.say(", ".join(filter(None, [f"{text}… {time.monotonic() - started:.0f} s", detail()])))

        (clock := Thread(target=tick, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            clock.join()


def thumbnail(picture: Picture | Image.Image | None) -> tuple[str, tuple[int, int] | None]:
    """A data URL, empty without pixels, and the (width, height) that the picture's boxes are in, if known."""
    if picture is None or (isinstance(picture, Picture) and not picture.path.is_file()):
        return "", picture.size if picture else None
    image = picture.open() if isinstance(picture, Picture) else picture.copy()
    frame, jpeg = (isinstance(picture, Picture) and picture.size) or image.size, io.BytesIO()
    image.thumbnail((700, 700))
    image.save(jpeg, "jpeg", quality=90, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}", frame


def describe(title: str, parsed: ParsedCaption, frame: tuple[float, float] | None) -> dict[str, Any]:
    """One row of a `ParseView`, whose boxes are in a `frame` of this width and height."""
    tokens, boxes = parsed.tokens, dict(zip(parsed.spans, parsed.boxes or (), strict=False))
    mistakes, reference = find_mistakes(parsed.caption, parsed.parse), reference_spans(parsed.caption)
    named = {phrase.span: merge(phrase.boxes).tolist() for phrase in parsed.caption.phrases if boxes}
    shown = {(i, j): box for (i, j), box in boxes.items() if j - i > 1 or len(tokens) == 1 or (i, j) in named}
    colours = dict(zip(dict.fromkeys(shown.values()), cycle(COLOURS)))
    marginals = {span: p for span, p in (parsed.marginals or {}).items() if span != (0, len(tokens))}
    crossed = crossing(parsed.caption, parsed.parse)

    def node(span: Span) -> dict[str, Any]:
        (i, j), guess, crosses = span, parsed.parse.is_guess(span), span in crossed
        notes = {
            f"{position(span).capitalize()}.": True,
            f"Probability {marginals.get(span, 1):.0%}.": span in marginals,
            "A reference constituent.": span in reference,
            _overlap(boxes[span], named[span]) if span in named else "": span in named,
            "Crosses a reference constituent (×).": crosses,
            "The model does not know this word.": j - i == 1 and i in parsed.parse.unknown,
            "Its box is a guess: it holds an unknown word.": guess,
        }
        return {
            "span": span,
            "box": boxes.get(span),
            "reference": named.get(span),
            "colour": colours[shown[span]] if span in shown else None,
            "attention": parsed.attention[span].tolist() if parsed.attention else None,
            "confidence": f"{marginals[span]:.0%}" if span in marginals else None,
            "guess": guess,
            "crosses": crosses,
            "note": " ".join(note for note, holds in notes.items() if holds),
        }

    def mistake(own: Mistake, lane: int) -> dict[str, Any]:
        wrong = own.box and own.reference and f"The wrong box. {_overlap(own.box, own.reference)}"
        chance = f" Its probability is {marginals[own.span]:.0%}." if own.span in marginals else ""
        return own._asdict() | {"lane": lane, "note": wrong or f"A reference constituent that this tree lacks.{chance}"}

    if frame is None and boxes:  # features without pixels
        frame = max(1, *(box[2] for box in boxes.values())), max(1, *(box[3] for box in boxes.values()))
    return {
        "title": title,
        "summary": _summary(parsed, mistakes),
        "tokens": tokens,
        "unknown": parsed.parse.unknown,
        "frame": frame,
        "regions": parsed.regions.boxes.tolist() if parsed.regions else [],
        "nodes": [node(span) for span in parsed.spans],
        "mistakes": list(map(mistake, mistakes, _lanes(mistakes))),
    }


def position(span: Span) -> str:
    """Where a span is, counted from 1."""
    return f"word {span[1]}" if span[1] - span[0] == 1 else f"words {span[0] + 1}–{span[1]}"


def counted(count: int, noun: str, plural: str = "s") -> str:
    return f"{count} {noun}{plural * (count != 1)}"


def _summary(parsed: ParsedCaption, mistakes: list[Mistake]) -> str:
    parts, wrong = [], sum(mistake.box is not None for mistake in mistakes)
    if parsed.caption.tree is not None:
        parts.append(counted(len(mistakes) - wrong, "missed constituent"))
    if parsed.caption.phrases and parsed.boxes:
        parts.append(counted(wrong, "wrong box", "es"))
    if entropy := parsed.entropy:
        parts.append(f"entropy {entropy:.1f} nats")
    if parsed.unknown_words:
        parts.append("does not know " + ", ".join(f"“{word}”" for word in parsed.unknown_words))
    return " · ".join(parts)


def _overlap(box: Box, reference: Box) -> str:
    return f"IoU with the reference box (dashed green): {float(iou(box, reference)):.2f}; a hit needs {MIN_IOU}."


def find_mistakes(caption: Caption, parse: Parse) -> list[Mistake]:
    """What F1's recall and grounding accuracy count against `parse`, shortest first."""
    found = [Mistake(span) for span in reference_spans(caption) - set(parse.spans)]
    found += [Mistake(mark.span, mark.box, mark.missed) for mark in marks_of(caption, parse) if mark.missed]
    return sorted(found, key=lambda mistake: (mistake.span[1] - mistake.span[0], mistake.span))


def _lanes(mistakes: Sequence[Mistake]) -> list[int]:
    """For each mistake, the first line under the words on which its bracket meets no earlier one."""
    chosen: list[int] = []
    for (i, j), *_ in mistakes:
        taken = {lane for ((a, b), *_), lane in zip(mistakes, chosen, strict=False) if a < j and i < b}
        chosen.append(min(set(range(len(taken) + 1)) - taken))
    return chosen
