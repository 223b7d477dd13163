"""The explorer: two systems' parses of a corpus example or of the user's own photograph and caption."""

import html
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ipywidgets as widgets
from matplotlib.figure import Figure
from PIL import Image

from cliora.apply.applying import SHIPPED_MODEL, ParsedCaption, apply, extractor_named, read_caption, reads_regions
from cliora.apply.batches import region_count
from cliora.apply.explorer_widgets import FORMATS, ParseView, Upload, counted, describe, is_guess, position, thumbnail
from cliora.corpus import Caption, Picture
from cliora.errors import ClioraError, InputError
from cliora.figures import forest, parse_figure
from cliora.figures.exploring import draw_attention, draw_faults, find_mistakes
from cliora.figures.marks import likely_phrases
from cliora.figures.style import INK, WRONG, png_of
from cliora.figures.trees import draw_parse, tree_width
from cliora.models import Checkpoint, load_checkpoint
from cliora.regions import Regions
from cliora.regions.extract import regions_of
from cliora.storage import atomic
from cliora.structure import Parse, Span
from cliora.workbook.study import Study

_SHIPPED, _FAILURES = "shipped", 20
_NO_FAILURE = -1  # a dropdown whose value is None shows no label


def mistakes(caption: Caption, parse: Parse) -> int:
    """The reference constituents that a parse lacks, and the phrases that it puts in the wrong box."""
    return len(find_mistakes(caption, parse))


def _phrases(parsed: ParsedCaption) -> list[Span] | None:
    """The phrases to box in a still, if not the caption's own: the likely ones whose box is no guess."""
    if parsed.caption.phrases or not parsed.boxes:
        return None
    return [span for span in likely_phrases(parsed.tokens, parsed.parse) if not is_guess(parsed, span)]


class Explorer:
    """Offers the study's trained parsers and the shipped model. Display it for the controls; `figure` is a still."""

    def __init__(self, study: Study) -> None:
        self._study, self._captions = study, study.corpus.splits["val"]
        mirror = study.settings.mirror  # a system that reads the other way has no tree over these captions
        names = [name for name in study.parsers() if study.system(name).fields.get("mirror", mirror) == mirror]
        self._labels = {name: study.system(name).label for name in names} | {_SHIPPED: "Shipped model"}
        self._checkpoints: dict[str, Checkpoint] = {}
        self._regions: dict[str | None, Regions] = {}  # of the current picture, by extractor
        self._reference, self._busy = study.example, False
        self._picture: Picture | Image.Image | None = None
        self._thumbnail = thumbnail(None)
        self._names: list[str] = []  # the systems that made `parsed`; after bad input the controls name others
        self.parsed: list[ParsedCaption] = []

        systems = [(label, name) for name, label in self._labels.items()]
        wide = {"flex": "1", "width": "0", "min_width": "0"}
        self.example = widgets.BoundedIntText(
            study.settings.example, max=len(self._captions) - 1, description="Example", layout={"width": "170px"}
        )
        self.upload = Upload()
        self.caption = widgets.Text(description="Caption", continuous_update=False, layout=wide)
        self.first = widgets.Dropdown(options=systems, description="System", layout=wide)
        self.second = widgets.Dropdown(
            options=systems, index=min(1, len(systems) - 1), description="Against", layout=wide
        )
        self.node = widgets.Dropdown(description="Node", layout=wide)
        self.failure = widgets.Dropdown(description="Worst", layout=wide)
        self.message = widgets.HTML(layout={"min_height": "28px"})
        self._live = ParseView()

        self._on(self.example, self._take_example)
        self._on(self.failure, self._take_failure, self._take_example)
        self._on(self.upload, self._take_upload)
        self._on(self.caption)
        self._on(self.first, self._rank_failures)
        self._on(self.second)
        self.node.observe(lambda _: None if self._busy else self._select(self.node.value), "value")
        self._live.observe(lambda change: None if self._busy else self._select(tuple(change.new)), "selected")
        self._live.on_msg(self._download)
        self._run(self._rank_failures, self._take_example)

    @cached_property
    def view(self) -> widgets.Image:
        """`figure` as a PNG. It is slow to draw, so it follows the controls only once it has been asked for."""
        still = png_of(self.figure()) if self.parsed else b""
        return widgets.Image(value=still, format="png", layout={"max_width": "100%", "align_self": "flex-start"})

    def figure(self) -> Figure:
        """A row for each system: its boxes, its tree, and the attention of the chosen node."""
        tokens, node = self.parsed[0].tokens, self.node.value
        side = 0.01 if self.parsed[0].picture is None else 1.8
        width = min(tree_width(tokens), max(8 - 2 * side, 0.14 * len(tokens)))
        figure = Figure(figsize=(width + 2 * side + 0.3, min(3.6 + 0.1 * len(tokens), 9)), layout="constrained")
        rows = figure.subplots(2, 3, width_ratios=(side, width, side))
        for (left, middle, right), own, name in zip(rows, self.parsed, self._names, strict=True):
            places = draw_parse(left, middle, own.caption, own.parse, own.picture, phrases=_phrases(own), width=width)
            draw_faults(middle, own.caption, own.parse, own.unknown_words, width)
            middle.set_title(self._labels[name], size=9, parse_math=False)
            right.set_axis_off()
            if node in places:
                middle.plot(*places[node], "o", markersize=11, fillstyle="none", color=INK, mew=1.2, clip_on=False)
            if node in own.attention and own.picture is not None and own.regions and own.boxes:
                box = own.boxes[own.spans.index(node)]
                draw_attention(right, own.picture, own.regions.boxes, own.attention[node], box)
                right.set_title("A guess" if is_guess(own, node) else "Where the ringed node looks", size=8)
        return figure

    def save(self, path: str | Path, row: int = 0) -> None:
        """Write the first system's parse, or with ``row=1`` the second's, as ``.png``, ``.pdf`` or ``.tex``."""
        path = Path(path).expanduser()
        if (suffix := path.suffix.lower()[1:]) not in FORMATS:
            raise InputError(f"{path}: the name must end in .png, .pdf or .tex")
        with atomic(path) as temporary:
            temporary.write_bytes(self._export(row, suffix))

    def _export(self, row: int, suffix: str) -> bytes:
        own, content = self.parsed[row], io.BytesIO()
        if suffix == "tex":
            return forest(own.tokens, own.spans).encode()
        figure = parse_figure(own.caption, own.parse, own.picture, phrases=_phrases(own))
        figure.savefig(content, format=suffix, dpi=300, bbox_inches="tight", pad_inches=0.01)
        return content.getvalue()

    def _download(self, _: Any, request: dict[str, Any], __: Any) -> None:
        row, suffix = request["row"], request["suffix"]
        words = re.findall(r"\w+", " ".join([self._names[row], *self.parsed[row].tokens[:5]]))
        with self._showing_errors():
            self._live.send(request | {"name": f"{'-'.join(words)[:60]}.{suffix}"}, [self._export(row, suffix)])

    def _repr_mimebundle_(self, **options: Any) -> Any:
        controls = [self.example, self.failure], [self.caption, self.upload], [self.first, self.second, self.node]
        return widgets.VBox([*map(widgets.HBox, controls), self.message, self._live])._repr_mimebundle_(**options)

    def _on(self, control: widgets.Widget, *steps: Callable[[], None]) -> None:
        control.observe(lambda change: None if self._busy or change.new == () else self._run(*steps), "value")

    @contextmanager
    def _setting_controls(self) -> Iterator[None]:
        before, self._busy = self._busy, True
        try:
            yield
        finally:
            self._busy = before

    def _run(self, *steps: Callable[[], None]) -> None:
        """Take the steps, and parse. A failure leaves the last parses, faded, under its message."""
        self._notes, self.message.value = list[str](), "Working…"
        with self._showing_errors(), self._setting_controls():
            for step in (*steps, self._parse):
                step()
            self.message.value = html.escape(" ".join(self._notes))

    @contextmanager
    def _showing_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # JupyterLab would hide a traceback in its log
            text = str(error) if isinstance(error, ClioraError) else f"{type(error).__name__}: {error}"
            self.message.value, self._live.stale = f'<b style="color:{WRONG}">{html.escape(text)}</b>', True
            if not isinstance(error, ClioraError):
                raise

    def _select(self, span: Span) -> None:
        """Offer the first system's nodes, and `span` if it is the second's or a mistake's."""
        tokens, spans = self.parsed[0].tokens, dict.fromkeys([*self.parsed[0].spans, span])
        texts = {(i, j): " ".join(tokens[i:j]) for i, j in spans}
        counts = Counter(texts.values())
        options = tuple((text if counts[text] == 1 else f"{text} ({position(s)})", s) for s, text in texts.items())
        with self._setting_controls():
            self.node.options = options
            self.node.value, self._live.selected = span, list(span)
        if "view" in vars(self):
            self.view.value = png_of(self.figure())

    def _take_failure(self) -> None:
        self.example.value = self.example.value if self.failure.value == _NO_FAILURE else self.failure.value

    def _take_example(self) -> None:
        reference = self._captions[self.example.value]
        self._take(reference, self._study.corpus.pictures.get(reference.image or ""))
        self.caption.value, self.upload.value = " ".join(reference.tokens), ()
        if self.failure.value != self.example.value:
            self.failure.value = _NO_FAILURE

    def _take_upload(self) -> None:
        for file in self.upload.value[-1:]:
            if file["size"] > self.upload.limit:
                sizes = f"is {file['size'] / 1e6:.1f} MB; the limit is {self.upload.limit / 1e6:g} MB"
                raise InputError(f"{file['name']}: {sizes}")
            with TemporaryDirectory() as folder:
                (path := Path(folder, "photograph")).write_bytes(file["content"])
                try:
                    self._take(Caption(()), Picture(path).open())
                except InputError as error:
                    raise InputError(str(error).replace(str(path), file["name"])) from error
            self.first.value = _SHIPPED
            self._rank_failures()

    def _take(self, reference: Caption, picture: Picture | Image.Image | None) -> None:
        self._thumbnail = thumbnail(picture)
        self._reference, self._picture, self._regions = reference, picture, {}

    def _rank_failures(self) -> None:
        parses = [] if self.first.value == _SHIPPED else self._study.parses(self.first.value)
        counts = [mistakes(*pair) for pair in zip(self._captions, parses, strict=False)]
        worst = sorted((index for index, count in enumerate(counts) if count), key=lambda index: -counts[index])
        named = [
            (f"{counted(counts[i], 'mistake')}: {' '.join(self._captions[i].tokens)}", i) for i in worst[:_FAILURES]
        ]
        self.failure.options = [("the first system's failures" if named else "none listed", _NO_FAILURE), *named]
        self.failure.value = _NO_FAILURE

    def _parse(self) -> None:
        caption = self._reference
        if not caption.tokens or self.caption.value.split() != list(caption.tokens):
            self.failure.value = _NO_FAILURE  # so that it can be chosen again
            typed = read_caption(self.caption.value, self._study.settings.keep_punctuation, self._study.corpus.language)
            caption = replace(typed, image=caption.image)
        names, unchanged = [self.first.value, self.second.value], self.parsed and self.parsed[0].caption == caption
        self.parsed, self._names = [self._apply(name, caption) for name in names], names
        (source, frame), spans = self._thumbnail, self.parsed[0].spans
        with self._live.hold_sync():
            self._live.picture, self._live.stale = source, False
            self._live.rows = [describe(self._labels[n], own, frame) for n, own in zip(names, self.parsed, strict=True)]
            kept = unchanged and self.node.value in spans
            self._select(self.node.value if kept else next(((i, j) for i, j in spans if j - i in (2, 3)), spans[0]))

    def _apply(self, name: str, caption: Caption) -> ParsedCaption:
        if name not in self._checkpoints:
            self._checkpoints[name] = (
                load_checkpoint(SHIPPED_MODEL) if name == _SHIPPED else self._study.checkpoint(name)
            )
        checkpoint, picture = self._checkpoints[name], self._picture
        if picture is None or not reads_regions(checkpoint):
            return apply(checkpoint, caption, picture)
        if name != _SHIPPED and caption.image is not None:
            return apply(checkpoint, caption, picture, self._study.regions_of(name)[caption.image])
        own = None if name == _SHIPPED else self._study.system(name).extractor
        weights = None if name == _SHIPPED else self._study.settings.detector_weights
        extractor = own or extractor_named(checkpoint.extractor, "cpu", Path(weights).expanduser() if weights else None)
        if extractor is None or (isinstance(picture, Picture) and not picture.path.is_file()):
            self._notes.append(f"{self._labels[name]} has no features for this picture, so it read the caption alone.")
            return apply(checkpoint, caption, picture)
        if extractor.name not in self._regions:
            pixels, size = (picture.open(), picture.size) if isinstance(picture, Picture) else (picture, None)
            (self._regions[extractor.name],) = regions_of([(pixels, size)], extractor, region_count(checkpoint))
        return apply(checkpoint, caption, picture, self._regions[extractor.name])
