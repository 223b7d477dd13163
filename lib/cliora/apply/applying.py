"""A trained model applied to one caption and, if there is one, its photograph."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image

from cliora.corpus import Caption, Picture, Vocabulary
from cliora.corpus.pictures import upright
from cliora.corpus.text import check_length, tokenise
from cliora.corpus.vectors import sentence_vectors
from cliora.errors import InputError
from cliora.evaluation.predictions import format_prediction
from cliora.figures.style import png_of
from cliora.figures.trees import draw_parse, tree_width
from cliora.models import Batch, Checkpoint, Cliora, Parser, load_checkpoint
from cliora.models.grounding import head_of
from cliora.regions import BlobExtractor, Extractor, FasterRcnnExtractor, OwlVitExtractor, Regions
from cliora.regions.extract import regions_of
from cliora.structure import Box, Parse, Span

SHIPPED_MODEL = Path(__file__).parents[1] / "shipped" / "cliora-flickr.safetensors"


@dataclass(frozen=True, repr=False)
class ParsedCaption:
    """A caption's tree and, with a picture, each node's box in its pixels. It draws itself in a notebook."""

    caption: Caption
    parse: Parse
    picture: Picture | Image.Image | None = None
    regions: Regions | None = None
    attention: dict[Span, list[float]] = field(default_factory=dict)  # how each node weighs the regions

    @property
    def tokens(self) -> tuple[str, ...]:
        return self.caption.tokens

    @property
    def spans(self) -> tuple[Span, ...]:
        return self.parse.spans

    @property
    def boxes(self) -> tuple[Box, ...] | None:
        """Parallel to `spans`."""
        return self.parse.boxes

    def figure(self) -> Figure:
        widths = 0.01 if self.picture is None else 3, tree_width(self.tokens)
        figure = Figure(figsize=(sum(widths), 3), layout="constrained")
        left, right = figure.subplots(1, 2, width_ratios=widths)
        draw_parse(left, right, self.caption, self.parse, self.picture)
        return figure

    def __repr__(self) -> str:
        return format_prediction(self.caption, self.parse, "brackets")

    def _repr_png_(self) -> bytes:
        return png_of(self.figure())


def parse(
    caption: str, image: str | Path | Image.Image | np.ndarray | None = None, *, model: str | Path | None = None
) -> ParsedCaption:
    """Parse an English caption, and ground it in `image` if there is one.

    Args:
        image: a file, a PIL image, or an array of uint8 pixels. The first use downloads the detector.
        model: a checkpoint, in place of the model that ships with the package.
    """
    checkpoint, words = load_checkpoint(Path(model or SHIPPED_MODEL).expanduser()), read_caption(caption)
    if image is None:
        return apply(checkpoint, words)
    if not reads_regions(checkpoint):
        raise InputError(f"{model}: this model gives trees only; leave out the image")
    extractor = extractor_named(checkpoint.extractor)
    if extractor is None:
        raise InputError(f"{model}: was trained on features ({checkpoint.extractor}) that no extractor here makes")
    if isinstance(image, np.ndarray) and (image.dtype != np.uint8 or image.ndim not in (2, 3)):
        raise InputError(f"an image array must be uint8, [height, width] or [height, width, 3 or 4]; not {image.dtype}")
    if isinstance(image, str | Path):
        pixels = Picture(Path(image).expanduser()).open()
    else:
        pixels = upright(Image.fromarray(image) if isinstance(image, np.ndarray) else image)
    (regions,) = regions_of([(pixels, None)], extractor, checkpoint.record.get("region_count", 36))
    return apply(checkpoint, words, pixels, regions)


def read_caption(text: str) -> Caption:
    caption = Caption(tokenise(text)).without_punctuation()
    if not caption.tokens:
        raise InputError(f"the caption {text!r:.60} has no words")
    check_length(caption.tokens, f"{text!r:.40}…")
    return caption


@torch.no_grad()
def apply(
    checkpoint: Checkpoint,
    caption: Caption,
    picture: Picture | Image.Image | None = None,
    regions: Regions | None = None,
) -> ParsedCaption:
    """Parse on the CPU. Any `regions` must come from the model's own extractor."""
    model, tokens = checkpoint.model, torch.tensor([Vocabulary(checkpoint.words).encode(caption.tokens)])
    if not isinstance(model, Parser):
        raise InputError("this model does not parse captions")
    if regions is None or not isinstance(model, Cliora):
        vectors = encoded(checkpoint, [caption.tokens])
        batch = Batch(tokens, sentences=None if vectors is None else torch.from_numpy(vectors).float())
        return ParsedCaption(caption, model.parse(batch)[0], picture)
    features, boxes = (torch.tensor(array).float()[None] for array in (regions.features, regions.boxes))
    (found,) = model.parse(batch := Batch(tokens, features=features, boxes=boxes))
    scores, attention = model.encode(batch).word_scores, {}
    for i, j in found.spans if scores is not None else ():
        assert scores is not None
        best = i + int(scores[0, i:j].amax(-1).argmax())
        head = head_of((i, j), found.spans) if model.config.formulation.head_word else best
        attention[i, j] = scores[0, head].softmax(-1).tolist()
    return ParsedCaption(caption, found, picture, regions, attention)


def reads_regions(checkpoint: Checkpoint) -> bool:
    return isinstance(checkpoint.model, Cliora) and checkpoint.model.config.grounds


def encoded(checkpoint: Checkpoint, captions: Sequence[Sequence[str]]) -> np.ndarray | None:
    """The captions' vectors, if the model reads a pretrained encoder."""
    name = checkpoint.record.get("text_encoder")
    return sentence_vectors(captions, name) if name and captions else None


def extractor_named(name: str | None, device: str = "cpu", detector_weights: Path | None = None) -> Extractor | None:
    """The extractor that makes features of this `name`, if there is one."""
    ours: list[Extractor] = [_owl_vit(device), FasterRcnnExtractor(detector_weights, device), BlobExtractor()]
    return next((extractor for extractor in ours if extractor.name == name), None)


@lru_cache(maxsize=1)
def _owl_vit(device: str) -> Extractor:
    """One for all calls, since its detector is slow to load."""
    return OwlVitExtractor(device)
