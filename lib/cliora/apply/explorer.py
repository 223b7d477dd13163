"""The explorer: two systems' parses of a corpus example or of the user's own photograph and caption."""

import html
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ipywidgets as widgets
from matplotlib.figure import Figure
from PIL import Image

from cliora.apply.applying import SHIPPED_MODEL, ParsedCaption, apply, extractor_named, read_caption, reads_regions
from cliora.corpus import Caption, Picture
from cliora.errors import ClioraError, InputError
from cliora.evaluation.metrics import hits, reference_spans
from cliora.figures.exploring import draw_attention
from cliora.figures.report import ROWS
from cliora.figures.style import WRONG, png_of
from cliora.figures.trees import draw_parse, tree_width
from cliora.models import Checkpoint, load_checkpoint
from cliora.regions import Regions
from cliora.regions.extract import regions_of
from cliora.structure import Parse
from cliora.workbook.study import Study

_SHIPPED, _FAILURES = "shipped", 20
_NO_FAILURE = -1  # a dropdown whose value is None shows no label


def mistakes(caption: Caption, parse: Parse) -> int:
    """The reference constituents that a parse lacks, and the phrases that it puts in the wrong box."""
    wrong = [phrase for phrase in caption.phrases if parse.boxes and not hits(parse.ground(phrase.span), phrase)]
    return len(reference_spans(caption) - set(parse.spans)) + len(wrong)


class Explorer:
    """Offers the study's trained parsers and the shipped model. Display it for the controls; `figure` is a still."""

    def __init__(self, study: Study) -> None:
        self._study, self._captions = study, study.corpus.splits["val"]
        self._labels = {name: ROWS[name][1] for name in study.parsers()} | {_SHIPPED: "Shipped model"}
        self._checkpoints: dict[str, Checkpoint] = {}
        self._regions: dict[str | None, Regions] = {}  # of the current picture, by extractor
        self._reference, self._busy = study.example, False
        self._picture: Picture | Image.Image | None = None
        self.parsed: list[ParsedCaption] = []

        systems, wide = [(label, name) for name, label in self._labels.items()], {"width": "95%"}
        self.example = widgets.BoundedIntText(
            study.settings.example, max=len(self._captions) - 1, description="Example"
        )
        self.upload = widgets.FileUpload(accept="image/*", description="Photograph")
        self.caption = widgets.Text(description="Caption", continuous_update=False, layout=wide)
        self.first = widgets.Dropdown(options=systems, description="System")
        self.second = widgets.Dropdown(options=systems, index=min(1, len(systems) - 1), description="Against")
        self.node = widgets.Dropdown(description="Node", layout={"width": "50%"})
        self.failure = widgets.Dropdown(description="Worst", layout={"width": "45%"})
        self.message = widgets.HTML()
        self.view = widgets.Image(format="png", layout={"max_width": "100%", "align_self": "flex-start"})

        self._on(self.example, self._take_example, self._parse)
        self._on(self.failure, self._take_failure, self._take_example, self._parse)
        self._on(self.upload, self._take_upload, self._parse)
        self._on(self.caption, self._parse)
        self._on(self.first, self._rank_failures, self._parse)
        self._on(self.second, self._parse)
        self._on(self.node)
        self._run(self._rank_failures, self._take_example, self._parse)

    def figure(self) -> Figure:
        """A row for each system: its boxes, its tree, and the attention of the chosen node."""
        side = 0.01 if self._picture is None else 2.3
        widths = side, tree_width(self.parsed[0].tokens), side
        figure = Figure(figsize=(sum(widths), 5), layout="constrained")
        rows, node = figure.subplots(2, 3, width_ratios=widths), self.node.value
        for (left, middle, right), own, choice in zip(rows, self.parsed, (self.first, self.second), strict=True):
            places = draw_parse(left, middle, own.caption, own.parse, own.picture)
            middle.set_title(self._labels[choice.value], size=9)
            right.set_axis_off()
            if node in places:
                middle.plot(*places[node], "o", markersize=16, fillstyle="none", markeredgecolor=WRONG, mew=1.4)
            if node in own.attention and own.picture is not None and own.regions and own.boxes:
                box = own.boxes[own.spans.index(node)]
                draw_attention(right, own.picture, own.regions.boxes, own.attention[node], box)
                right.set_title("Where the ringed node looks", size=8)
        return figure

    def _repr_mimebundle_(self, **options: Any) -> Any:
        choices = widgets.HBox([self.example, self.upload, self.failure]), self.caption
        rows = *choices, widgets.HBox([self.first, self.second]), self.node, self.message, self.view
        return widgets.VBox(rows)._repr_mimebundle_(**options)

    def _on(self, control: widgets.Widget, *steps: Callable[[], None]) -> None:
        control.observe(lambda _: None if self._busy else self._run(*steps), "value")

    def _run(self, *steps: Callable[[], None]) -> None:
        """Take the steps, which may set other controls, and redraw. Bad input leaves the last figure."""
        self._busy, self._notes, self.message.value = True, list[str](), "Working…"
        try:
            for step in steps:
                step()
            self.view.value = png_of(self.figure())
        except ClioraError as error:
            self._notes = [str(error)]
        finally:
            self._busy, self.message.value = False, html.escape(" ".join(self._notes))

    def _take_failure(self) -> None:
        self.example.value = self.example.value if self.failure.value == _NO_FAILURE else self.failure.value

    def _take_example(self) -> None:
        self._reference = self._captions[self.example.value]
        self._picture, self._regions = self._study.corpus.pictures.get(self._reference.image or ""), {}
        self.caption.value = " ".join(self._reference.tokens)
        if self.failure.value != self.example.value:
            self.failure.value = _NO_FAILURE

    def _take_upload(self) -> None:
        for file in self.upload.value[-1:]:
            with TemporaryDirectory() as folder:
                (path := Path(folder, "photograph")).write_bytes(file["content"])
                try:
                    self._picture = Picture(path).open()
                except InputError as error:
                    raise InputError(str(error).replace(str(path), file["name"])) from error
            self._reference, self._regions, self.first.value = Caption(()), {}, _SHIPPED
            self._rank_failures()

    def _rank_failures(self) -> None:
        parses = [] if self.first.value == _SHIPPED else self._study.parses(self.first.value)
        counts = [mistakes(*pair) for pair in zip(self._captions, parses, strict=False)]
        worst = sorted((index for index, count in enumerate(counts) if count), key=lambda index: -counts[index])
        named = [(f"{counts[i]} mistakes: {' '.join(self._captions[i].tokens)}", i) for i in worst[:_FAILURES]]
        self.failure.options = [("the first system's failures" if named else "none listed", _NO_FAILURE), *named]
        self.failure.value = _NO_FAILURE

    def _parse(self) -> None:
        same = self.caption.value.split() == list(self._reference.tokens) != []
        caption = self._reference if same else replace(read_caption(self.caption.value), image=self._reference.image)
        self.parsed = [self._apply(choice.value, caption) for choice in (self.first, self.second)]
        spans = self.parsed[0].spans
        self.node.options = [(" ".join(caption.tokens[i:j]), (i, j)) for i, j in spans]
        self.node.value = next(((i, j) for i, j in spans if j - i in (2, 3)), spans[0])

    def _apply(self, name: str, caption: Caption) -> ParsedCaption:
        if name not in self._checkpoints:
            self._checkpoints[name] = (
                load_checkpoint(SHIPPED_MODEL) if name == _SHIPPED else self._study.checkpoint(name)
            )
        checkpoint, picture = self._checkpoints[name], self._picture
        if picture is None or not reads_regions(checkpoint):
            return apply(checkpoint, caption, picture)
        if name != _SHIPPED and caption.image is not None:
            return apply(checkpoint, caption, picture, self._study.regions[caption.image])
        extractor = extractor_named(checkpoint.extractor)
        if extractor is None or (isinstance(picture, Picture) and not picture.path.is_file()):
            self._notes.append(f"{self._labels[name]} has no features for this picture, so it read the caption alone.")
            return apply(checkpoint, caption, picture)
        if extractor.name not in self._regions:
            pixels, size = (picture.open(), picture.size) if isinstance(picture, Picture) else (picture, None)
            count = checkpoint.record.get("region_count", 36)
            (self._regions[extractor.name],) = regions_of([(pixels, size)], extractor, count)
        return apply(checkpoint, caption, picture, self._regions[extractor.name])
