"""The explorer: two systems' parses of a corpus example or of the user's own photograph and caption."""

import html
import io
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ipywidgets as widgets
from matplotlib.figure import Figure
from PIL import Image

from cliora.apply.applying import ParsedCaption, apply_all, detect
from cliora.apply.explorer_widgets import (
    FORMATS,
    ParseView,
    Upload,
    counted,
    describe,
    find_mistakes,
    position,
    thumbnail,
)
from cliora.apply.loading import extractor_named, load_parser, reads_regions
from cliora.apply.parsing import read_caption
from cliora.corpus import Caption, Picture
from cliora.errors import ClioraError, InputError
from cliora.figures.cases import Panel, draw_panels
from cliora.figures.pictures import draw_attention
from cliora.figures.style import PLACED, WRONG, page, png_of
from cliora.regions import Regions
from cliora.storage import own_file
from cliora.structure import Span
from cliora.workbook.study import Study

_SHIPPED, _FAILURES = "shipped", 20
_NO_FAILURE = -1  # a dropdown whose value is None shows no label


class Explorer:
    """Offers the study's trained parsers and the shipped model. Display it for the controls; `figure` is a still."""

    def __init__(self, study: Study) -> None:
        self._study, self._captions = study, study.corpus.splits["val"]
        mirror = study.settings.mirror  # a system that reads the other way has no tree over these captions
        names = [name for name in study.parsers() if study.system(name).fields.get("mirror", mirror) == mirror]
        self._labels = {name: study.system(name).label for name in names} | {_SHIPPED: "CLIORA+ (shipped)"}
        self._checkpoint = cache(lambda name: load_parser(None) if name == _SHIPPED else study.checkpoint(name))
        self._seen: dict[str, Regions] = {}  # of the current picture
        self._reference, self._busy = study.example, False
        self._picture: Picture | Image.Image | None = None
        self._thumbnail = thumbnail(None)
        self._names: list[str] = []  # the systems that made `parsed`; after bad input the controls name others
        self.parsed: list[ParsedCaption] = []

        systems = [(label, name) for name, label in self._labels.items()]
        wide = {"flex": "1", "width": "0", "min_width": "0"}
        menu = partial(widgets.Dropdown, layout=wide)
        self.example = widgets.BoundedIntText(
            study.settings.example, max=len(self._captions) - 1, description="Example", layout={"width": "170px"}
        )
        self.upload = Upload()
        self.caption = widgets.Text(description="Caption", continuous_update=False, layout=wide)
        self.first = menu(options=systems, description="System")
        self.second = menu(options=systems, index=min(1, len(systems) - 1), description="Against")
        self.node, self.failure = menu(description="Node"), menu(description="Worst")
        self.message = widgets.HTML(layout={"min_height": "28px"})
        self._live = ParseView()

        self._on(self.example, self._take_example, self._parse)
        self._on(self.failure, self._take_failure, self._take_example, self._parse)
        self._on(self.upload, self._take_upload, self._rank_failures, self._parse)
        self._on(self.caption, self._parse)
        self._on(self.first, self._rank_failures, self._parse)
        self._on(self.second, self._parse)
        self._on(self.node, lambda: self._select(self.node.value))
        self._on(self._live, lambda: self._select((self._live.selected[0], self._live.selected[1])), trait="selected")
        self._live.on_msg(lambda _, request, __: self._run(partial(self._download, request)))
        self._run(self._rank_failures, self._take_example, self._parse)

    @cached_property
    def view(self) -> widgets.Image:
        """`figure` as a PNG. It is slow to draw, so it follows the controls only once it has been asked for."""
        still = png_of(self.figure()) if self.parsed else b""
        return widgets.Image(value=still, format="png", layout={"max_width": "100%", "align_self": "flex-start"})

    def figure(self) -> Figure:
        """A row for each system: its boxes and its tree. The picture is bright where the selected node attends."""
        node, tokens = self.node.value, self.parsed[0].tokens
        titles = [f"{self._labels[name]} (selected: “{' '.join(tokens[slice(*node)]):.40}”)" for name in self._names]
        panels = [Panel(x.caption, x.parse, x.picture, title) for x, title in zip(self.parsed, titles, strict=True)]
        figure = draw_panels(Figure(layout=PLACED), panels, max(page().text, len(tokens) / 4))
        for axes, own in zip(figure.axes[::2], self.parsed, strict=False):
            if own.picture is not None and own.regions and node in own.attention and node not in own.guesses:
                draw_attention(axes, own.regions.boxes, own.attention[node])
        return figure

    def save(self, path: str | Path, row: int = 0) -> None:
        """Write the first system's parse, or with ``row=1`` the second's, as ``.png``, ``.pdf`` or ``.tex``."""
        path = Path(path).expanduser()
        if (suffix := path.suffix.lower()[1:]) not in FORMATS:
            raise InputError(f"{path}: the name must end in .png, .pdf or .tex")
        with own_file(path) as temporary:
            temporary.write_bytes(self._export(row, suffix))

    def _export(self, row: int, suffix: str) -> bytes:
        own, content = self.parsed[row], io.BytesIO()
        if suffix == "tex":
            return own.latex().encode()
        own.figure().savefig(content, format=suffix, dpi=300, bbox_inches="tight", pad_inches=0.01)
        return content.getvalue()

    def _download(self, request: dict[str, Any]) -> None:
        row, suffix = request["row"], request["suffix"]
        words = re.findall(r"\w+", " ".join([self._names[row], *self.parsed[row].tokens[:5]]))
        self._live.send(request | {"name": f"{'-'.join(words)[:60]}.{suffix}"}, [self._export(row, suffix)])

    def _repr_mimebundle_(self, **options: Any) -> Any:
        controls = [self.example, self.failure], [self.caption, self.upload], [self.first, self.second, self.node]
        return widgets.VBox([*map(widgets.HBox, controls), self.message, self._live])._repr_mimebundle_(**options)

    def _on(self, control: widgets.Widget, *steps: Callable[[], None], trait: str = "value") -> None:
        control.observe(lambda change: None if self._busy or change.new == () else self._run(*steps), trait)

    def _run(self, *steps: Callable[[], None]) -> None:
        """The controls are deaf meanwhile. A failure leaves the last parses, faded, under its message."""
        self._busy = True
        try:
            for step in steps:
                step()
        except Exception as error:  # JupyterLab would hide a traceback in its log
            text = str(error) if isinstance(error, ClioraError) else f"{type(error).__name__}: {error}"
            self.message.value, self._live.stale = f'<b style="color:{WRONG}">{html.escape(text)}</b>', True
            if not isinstance(error, ClioraError):
                raise
        finally:
            self._busy = False

    def _select(self, span: Span) -> None:
        """Offer the first system's nodes, and `span` if it is the second's or a mistake's."""
        tokens, spans = self.parsed[0].tokens, dict.fromkeys([*self.parsed[0].spans, span])
        texts = {(i, j): " ".join(tokens[i:j]) for i, j in spans}
        counts = Counter(texts.values())
        self.node.options = [(text if counts[text] == 1 else f"{text} ({position(s)})", s) for s, text in texts.items()]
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
        file, limit = self.upload.value[-1], self.upload.limit
        if file["size"] > limit:
            raise InputError(f"{file['name']}: is {file['size'] / 1e6:.1f} MB; the limit is {limit / 1e6:g} MB")
        with TemporaryDirectory() as folder:
            (path := Path(folder, "photograph")).write_bytes(file["content"])
            try:
                self._take(Caption(()), Picture(path).open())
            except InputError as error:
                raise InputError(str(error).replace(str(path), file["name"])) from error
        self.first.value = _SHIPPED

    def _take(self, reference: Caption, picture: Picture | Image.Image | None) -> None:
        self._thumbnail = thumbnail(picture)
        self._reference, self._picture, self._seen = reference, picture, {}

    def _rank_failures(self) -> None:
        parses = [] if self.first.value == _SHIPPED else self._study.parses(self.first.value)
        counts = [len(find_mistakes(*pair)) for pair in zip(self._captions, parses, strict=False)]
        worst = sorted((i for i, count in enumerate(counts) if count), key=lambda i: -counts[i])[:_FAILURES]
        named = [(f"{counted(counts[i], 'mistake')}: {' '.join(self._captions[i].tokens)}", i) for i in worst]
        self.failure.options = [("the first system's failures" if named else "none listed", _NO_FAILURE), *named]
        self.failure.value = _NO_FAILURE

    def _parse(self) -> None:
        caption, self._notes, self.message.value = self._reference, list[str](), "Working…"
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
        self.message.value = html.escape(" ".join(self._notes))

    def _apply(self, name: str, caption: Caption) -> ParsedCaption:
        """From the study's regions for a picture of its corpus, and otherwise from the system's extractor."""
        checkpoint, picture, shipped = self._checkpoint(name), self._picture, name == _SHIPPED
        own, sees = ParsedCaption(caption, picture=picture), picture is not None and reads_regions(checkpoint)
        if sees and not shipped and caption.image is not None:
            own = replace(own, regions=self._study.regions_of(name)[caption.image])
        elif sees:
            extractor = None if shipped else self._study.system(name).extractor
            weights = None if shipped or not (given := self._study.settings.detector_weights) else Path(given)
            extractor = extractor or extractor_named(checkpoint.extractor, "cpu", weights and weights.expanduser())
            if extractor and self._thumbnail[0]:  # there are pixels
                own = detect(checkpoint, extractor, self._seen, own)
            else:
                self._notes.append(f"{self._labels[name]} has no features for this picture, and read the text alone.")
        return apply_all(checkpoint, [own])[0]
