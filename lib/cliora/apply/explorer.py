"""The explorer: two systems' parses of a corpus example or of the user's own photograph and caption."""

import html
import io
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import ipywidgets as widgets
from matplotlib.figure import Figure
from PIL import Image

from cliora.apply.applying import apply_all
from cliora.apply.explorer_figure import draw_rows
from cliora.apply.explorer_systems import SHIPPED, Systems, detector_download
from cliora.apply.explorer_widgets import (
    FORMATS,
    Message,
    ParseView,
    Upload,
    counted,
    describe,
    find_mistakes,
    position,
    thumbnail,
)
from cliora.apply.loading import reads_regions
from cliora.apply.parsed import ParsedCaption
from cliora.apply.parsing import read_caption
from cliora.corpus import Caption, Picture
from cliora.corpus.text import normalise
from cliora.errors import ClioraError, InputError
from cliora.figures.style import png_of
from cliora.regions import Regions
from cliora.storage import own_file
from cliora.structure import Span
from cliora.workbook.study import Study

_FAILURES = 20
_NO_FAILURE = -1  # a dropdown whose value is None shows no label


class _Place(NamedTuple):
    """The controls, as they stood on an example of the corpus."""

    example: int
    failure: int
    first: str
    second: str
    node: Span
    wrong_box: bool


class Explorer:
    """Offers the study's trained parsers and the shipped model. Display it for the controls; `figure` is a still."""

    def __init__(self, study: Study) -> None:
        self._study, self._captions, self._systems = study, study.corpus.splits["val"], Systems(study)
        self._seen: dict[str, Regions] = {}  # of the current picture
        self._reference, self._busy = study.example, False
        self._picture: Picture | Image.Image | None = None
        self._thumbnail = thumbnail(None)
        self._names: list[str] = []  # the systems that made `parsed`; after bad input the controls name others
        self._visited: list[_Place] = []
        self.parsed: list[ParsedCaption] = []

        systems = [(label, name) for name, label in self._systems.labels.items()]
        wide, fixed = {"flex": "1 1 280px", "width": "0"}, {"flex": "none", "width": "auto"}
        menu = partial(widgets.Dropdown, layout=wide)
        self.example = widgets.BoundedIntText(
            study.settings.example, max=len(self._captions) - 1, description="Example", layout={"width": "170px"}
        )
        self.back = widgets.Button(description="Back", tooltip="To the example that you left", layout=fixed)
        self.upload = Upload()
        self.caption = widgets.Text(
            description="Caption", placeholder="Type, then Enter", continuous_update=False, layout=wide
        )
        self.first = menu(options=systems, description="System")
        self.second = menu(options=systems, index=min(1, len(systems) - 1), description="Against")
        self.node, self.failure = (
            menu(description="Node"),
            menu(description="Worst", layout=wide | {"flex": "1 1 600px"}),
        )
        self.message = Message(layout={"min_height": "28px"})
        self._live = live = ParseView()

        self._on(self.example, self._take_example, self._parse)
        self._on(self.failure, self._take_failure, self._take_example, self._parse)
        self._on(self.upload, self._take_upload, self._parse)
        self._on(self.caption, self._parse)
        self._on(self.first, self._rank_failures, self._parse)
        self._on(self.second, self._parse)
        self._on(self.node, lambda: self._select(self.node.value))
        self._on(live, lambda: self._select(tuple(live.selected), live.wrong_box), trait=["selected", "wrong_box"])
        self.back.on_click(lambda _: self._run(self._go_back))
        live.on_msg(lambda _, request, __: self._run(partial(self._download, request)))
        self._run(self._rank_failures, self._take_example, self._parse)

    @cached_property
    def view(self) -> widgets.Image:
        """`figure` as a PNG. It is slow to draw, so it follows the controls only once it has been asked for."""
        still = png_of(self.figure()) if self.parsed else b""
        return widgets.Image(value=still, format="png", layout={"max_width": "100%", "align_self": "flex-start"})

    def figure(self, row: int | None = None) -> Figure:
        """What the screen shows: each system's boxes, tree and mistakes, and the selection. Or only one `row` of it."""
        shown, rows = self._shown(), self._live.rows
        return draw_rows(rows if row is None else [rows[row]], shown[0].picture, self.node.value, self._live.wrong_box)

    def save(self, path: str | Path, row: int = 0) -> None:
        """Write the first system's parse, or with ``row=1`` the second's, as ``.png``, ``.pdf`` or ``.tex``."""
        path = Path(path).expanduser()
        if (suffix := path.suffix.lower()[1:]) not in FORMATS:
            raise InputError(f"{path}: the name must end in .png, .pdf or .tex")
        with own_file(path) as temporary:
            temporary.write_bytes(self._export(row, suffix))

    def _shown(self) -> list[ParsedCaption]:
        if not self.parsed:
            raise InputError("there is no parse yet: give the photograph a caption")
        return self.parsed

    def _export(self, row: int, suffix: str) -> bytes:
        if suffix == "tex":
            return self._shown()[row].latex().encode()
        self.figure(row).savefig(content := io.BytesIO(), format=suffix, dpi=300, bbox_inches="tight", pad_inches=0.01)
        return content.getvalue()

    def _download(self, request: dict[str, Any]) -> None:
        row, suffix = request["row"], request["suffix"]
        words = re.findall(r"\w+", " ".join([self._names[row], *self.parsed[row].tokens[:5]]))
        self._live.send(request | {"name": f"{'-'.join(words)[:60]}.{suffix}"}, [self._export(row, suffix)])

    def _repr_mimebundle_(self, **options: Any) -> Any:
        controls = (
            [self.example, self.back, self.failure],
            [self.caption, self.upload],
            [self.first, self.second, self.node],
        )
        lines = [widgets.HBox(line, layout={"flex_flow": "row wrap"}) for line in controls]
        return widgets.VBox([*lines, self.message, self._live]).add_class("cliora-frame")._repr_mimebundle_(**options)

    def _on(self, control: widgets.Widget, *steps: Callable[[], None], trait: Any = "value") -> None:
        control.observe(lambda change: None if self._busy or change.new == () else self._run(*steps), trait)

    def _run(self, *steps: Callable[[], None]) -> None:
        """The controls are deaf meanwhile. A failure leaves the last parses, faded, under its message."""
        self._busy = True
        try:
            for step in steps:
                step()
        except Exception as error:  # JupyterLab would hide a traceback in its log
            text = str(error) if isinstance(error, ClioraError) else f"{type(error).__name__}: {error}"
            self.message.value, self._live.stale = f'<b class="cliora-error">{html.escape(text)}</b>', True
            if not isinstance(error, ClioraError):
                raise
        finally:
            self._busy = False
            self._remember()

    def _is_on_example(self) -> bool:
        return (
            bool(self.parsed) and self.parsed[0].caption is self._captions[self.example.value] and not self._live.stale
        )

    def _remember(self) -> None:
        """Keep where the controls stand on an example, for Back."""
        if on_example := self._is_on_example():
            controls = self.example, self.failure, self.first, self.second, self.node
            if self._visited and self._visited[-1].example == self.example.value:
                self._visited.pop()
            self._visited.append(_Place._make([*(control.value for control in controls), self._live.wrong_box]))
        self.back.disabled = len(self._visited) <= on_example

    def _go_back(self) -> None:
        """From a photograph, a typed caption or an error to the last example; from an example to the one before."""
        if self._is_on_example() and len(self._visited) > 1:
            self._visited.pop()
        place = self._visited[-1]
        self.example.value, self.first.value, self.second.value = place.example, place.first, place.second
        self._rank_failures()
        self.failure.value = place.failure
        self._take_example()
        self._parse()
        self._select(place.node, place.wrong_box)

    def _select(self, span: Any, wrong_box: bool = False) -> None:
        """Offer the first system's nodes, and `span` if it is the second's or a mistake's."""
        tokens, spans = self.parsed[0].tokens, dict.fromkeys([*self.parsed[0].spans, span])
        texts = {(i, j): " ".join(tokens[i:j]) for i, j in spans}
        counts = Counter(texts.values())
        self.node.options = [(text if counts[text] == 1 else f"{text} ({position(s)})", s) for s, text in texts.items()]
        with self._live.hold_sync():
            self.node.value, self._live.selected, self._live.wrong_box = span, list(span), wrong_box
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
        self.first.value, self.caption.value, self.parsed, self.node.options = SHIPPED, "", [], []
        with self._live.hold_sync():
            self._live.picture, self._live.rows, self._live.stale = self._thumbnail[0], [], False
        self.caption.focus()
        self._rank_failures()

    def _take(self, reference: Caption, picture: Picture | Image.Image | None) -> None:
        self._thumbnail = thumbnail(picture)
        self._reference, self._picture, self._seen = reference, picture, {}

    def _rank_failures(self) -> None:
        label = self._systems.labels[self.first.value]
        with self.message.during(f"Loading {label}, and listing its worst captions"):
            parses = self._systems.parses(self.first.value)
        counts = [len(find_mistakes(*pair)) for pair in zip(self._captions, parses, strict=True)]
        worst = sorted((i for i, count in enumerate(counts) if count), key=lambda i: -counts[i])[:_FAILURES]
        named = [(f"{counted(counts[i], 'mistake')}: {' '.join(self._captions[i].tokens)}", i) for i in worst]
        heading = f"the worst captions of {label}" if named else "no mistakes against the references"
        blind = self.first.value == SHIPPED and not any(parse.boxes for parse in parses)
        self.failure.options = [(heading + ", from the text alone" * blind, _NO_FAILURE), *named]
        self.failure.value = _NO_FAILURE

    def _parse(self) -> None:
        caption, names = self._reference, [self.first.value, self.second.value]
        if not caption.tokens and not self.caption.value.strip():
            self._look(names, caption)  # while the user types
            self.message.value = "<b>Type a caption for this photograph, and press Enter.</b>"
            return
        if self.caption.value.split() != list(caption.tokens):
            self.failure.value = _NO_FAILURE  # so that it can be chosen again
            # A corpus's reader drops the HTML tags that it knows. What is typed is text, so its brackets stand apart.
            text = re.sub(r"<unk>|[<>]", r" \g<0> ", normalise(self.caption.value))
            typed = read_caption(text, self._study.settings.keep_punctuation, self._study.corpus.language)
            caption = replace(typed, image=caption.image)
        unchanged, labels = self.parsed and self.parsed[0].caption == caption, [self._systems.labels[n] for n in names]
        checkpoints = list(map(self._systems.checkpoint, names))
        self.parsed = [apply_all(own, [x])[0] for own, x in zip(checkpoints, self._look(names, caption), strict=True)]
        self._names, (source, frame), spans = names, self._thumbnail, self.parsed[0].spans
        with self._live.hold_sync():
            self._live.picture, self._live.stale = source, False
            self._live.rows = [describe(label, own, frame) for label, own in zip(labels, self.parsed, strict=True)]
            kept = unchanged and self.node.value in spans
            self._select(self.node.value if kept else next(((i, j) for i, j in spans if j - i in (2, 3)), spans[0]))
        rows = zip(labels, checkpoints, self.parsed, strict=True)
        blind = [label for label, model, own in rows if own.picture and reads_regions(model) and not own.regions]
        self.message.say(" ".join(f"{x} has no features for this picture, and read the text alone." for x in blind))

    def _look(self, names: list[str], caption: Caption) -> list[ParsedCaption]:
        """The caption, with the picture's regions as each system sees them."""
        found, own = [], ParsedCaption(caption, picture=self._picture)
        for step, name in enumerate(names, 1):
            text = f"Step {step} of {len(names)}: loading the detector of {self._systems.labels[name]}, and running it"
            with self.message.during(text, detector_download if name == SHIPPED else str):
                found.append(self._systems.look(name, own, self._seen))
        return found
