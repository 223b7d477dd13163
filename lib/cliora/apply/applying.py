"""A trained model applied, from Python, to captions and their photographs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import torch
from PIL import Image

from cliora.apply.batches import detect, grouped_examples, region_count
from cliora.apply.lines import format_prediction
from cliora.apply.loading import (
    SHIPPED_MODEL,
    extractor_named,
    extractor_of,
    load_own,
    load_parser,
    reading_of,
    reads_regions,
)
from cliora.apply.unknown_words import with_words
from cliora.chart import span_marginals
from cliora.chart.layout import level_start
from cliora.corpus import Caption, Picture
from cliora.corpus.pictures import upright
from cliora.corpus.segmenting import segment
from cliora.corpus.text import check_length, is_punctuation, tokenise
from cliora.errors import InputError
from cliora.models import Batch, Checkpoint, Cliora, Parser
from cliora.models.grounding import head_of
from cliora.progress import Progress, log
from cliora.regions import Regions
from cliora.structure import Box, Parse, Span
from cliora.training import predict
from cliora.training.distributed import pick_device

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["SHIPPED_MODEL", "ParsedCaption", "apply", "extractor_named", "parse", "read_caption", "reads_regions"]

Photograph = str | Path | Image.Image | np.ndarray
_CELLS = 1 << 13  # chart cells in a batch


@dataclass(frozen=True, repr=False)
class ParsedCaption:
    """A caption's tree and, with a picture, each node's box in its pixels. It draws itself in a notebook.

    Attributes:
        attention: how each node weighs the regions.
        vectors: [2n − 1, D], each node's inside vector, parallel to `spans`. None from a model without a chart.
        probabilities: likewise, the probability that each is a node, over all the caption's trees.
        unknown_words: the tokens that the model read as ``<unk>``, in order, each once.
        error: why one of a list of captions has no tree, or no boxes.
    """

    caption: Caption
    parse: Parse
    picture: Picture | Image.Image | None = None
    regions: Regions | None = None
    attention: dict[Span, list[float]] = field(default_factory=dict)
    vectors: np.ndarray | None = field(default=None, compare=False)
    probabilities: tuple[float, ...] | None = None
    unknown_words: tuple[str, ...] = ()
    error: str | None = None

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

    def figure(self, phrases: Sequence[Span] | None = None) -> "Figure":
        """The tree and the picture, with the boxes of `phrases`: by default, the nodes that seem to name something."""
        from cliora.figures import parse_figure  # slow to import, and parsing does not need it

        return parse_figure(self.caption, self.parse, self.picture, phrases=phrases)

    def latex(self) -> str:
        """The tree, for LaTeX's ``forest`` package."""
        from cliora.figures import forest

        return forest(self.tokens, self.spans)

    def __repr__(self) -> str:
        brackets = format_prediction(self.caption, self.parse, "brackets")
        return f"{brackets} [{self.error}]" if self.error else brackets

    def _repr_png_(self) -> bytes | None:
        from cliora.figures.style import png_of

        return png_of(self.figure()) if self.spans else None


@overload
def parse(caption: str, image: Photograph | None = None, **options: Any) -> ParsedCaption: ...
@overload
def parse(
    caption: Iterable[str], image: Photograph | Iterable[Photograph | None] | None = None, **options: Any
) -> list[ParsedCaption]: ...
def parse(  # type: ignore[misc]
    caption: str | Iterable[str],
    image: Photograph | Iterable[Photograph | None] | None = None,
    *,
    model: str | Path | None = None,
    systems: str | Path | None = None,
    embed_unknown: bool = False,
    word_vectors: str | Path | None = None,
    detector_weights: str | Path | None = None,
    device: str = "cpu",
) -> ParsedCaption | list[ParsedCaption]:
    """Parse a caption, and ground it in `image` if there is one. A list of either gives a list.

    In a list, a bad caption or photograph raises nothing: its result says why in `error`.

    Args:
        image: a file, a PIL image, or an array of uint8 pixels; one for all captions, or one (or None) for each.
            The first use downloads the detector, which then sees each photograph once.
        model: a checkpoint, in place of the English model that ships with the package.
        systems: the Python file that defines the model's class or its extractor, if they are your own. It is run.
        embed_unknown: read words that the model was not trained on through its pretrained word vectors.
        word_vectors: where those are, if not where the checkpoint says.
        detector_weights: a local copy of the detector.
    """
    texts, images, alone = _paired(caption, image)
    model, systems, detector_weights = (Path(x).expanduser() if x else None for x in (model, systems, detector_weights))
    extractors = load_own(systems)
    checkpoint, device = load_parser(model), str(pick_device(device))
    captions, errors, reading = dict[int, Caption](), dict[int, str](), reading_of(checkpoint)
    for index, text in enumerate(texts):
        try:
            captions[index] = read_caption(text, **reading)
        except InputError as error:
            if alone:
                raise
            errors[index] = str(error)
    if embed_unknown:
        checkpoint = with_words(checkpoint, (word for c in captions.values() for word in c.tokens), word_vectors)
    checkpoint.model.to(device)

    keys = {index: _identity(images[index]) for index in captions if images[index] is not None}
    photographs = {key: _photograph(images[index]) for key, index in {key: i for i, key in keys.items()}.items()}
    regions: dict[int, Regions] = {}
    if photographs:
        if not reads_regions(checkpoint):
            raise InputError(f"{model}: this model gives trees only; leave out the image")
        extractor = extractor_of(checkpoint, device, detector_weights, extractors)
        found, progress = {}, Progress("regions", len(photographs))
        for key, own in detect(photographs, extractor, region_count(checkpoint)):
            found[key] = own
            progress.advance()
        for index, key in keys.items():
            if isinstance(own := found[key], str):
                errors[index] = own
            else:
                regions[index] = own
    if alone and errors:
        raise InputError(errors[0])
    if errors:
        log.warning("%d captions have an error; the first is at index %d: %s", len(errors), *min(errors.items()))

    parsed, results = _apply_all(checkpoint, captions, regions), []
    for index in range(len(texts)):
        picture = photographs[keys[index]] if index in regions else None
        if alone and picture is not None:  # it outlives its file
            picture = picture.open() if isinstance(picture, Picture) else upright(picture)
        result = parsed.get(index) or ParsedCaption(Caption(()), Parse(()))
        results.append(replace(result, picture=picture, error=errors.get(index)))
    return results[0] if alone else results


def _paired(caption: Any, image: Any) -> tuple[list, list, bool]:
    """Equally many captions and images, and whether the caller gave no list."""
    one_caption = isinstance(caption, str) or not isinstance(caption, Iterable)
    pixels = isinstance(image, np.ndarray) and image.ndim < 4 and image.dtype.kind not in "OU"
    one_image = pixels or isinstance(image, str) or not isinstance(image, Iterable)
    texts, images = [caption] if one_caption else list(caption), [image] if one_image else list(image)
    if not (one_caption or one_image) and len(texts) != len(images):
        raise InputError(f"{len(images)} images for {len(texts)} captions; give one image, or one for each caption")
    count = len(images if one_caption else texts)
    return texts * count if one_caption else texts, images * count if one_image else images, one_caption and one_image


def _identity(image: object) -> object:
    return Path(image).expanduser().resolve() if isinstance(image, str | Path) else id(image)


def _photograph(image: object) -> Picture | Image.Image:
    if isinstance(image, str | Path):
        return Picture(Path(image).expanduser())
    if isinstance(image, Image.Image):
        return image
    if not isinstance(image, np.ndarray):
        raise InputError(f"an image must be a file, a PIL image or an array, not {type(image).__name__}")
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,), (4,)) or not image.size:
        raise InputError(
            "an image array must be uint8, [height, width] or [height, width, 3 or 4]; "
            f"not {image.dtype}, {list(image.shape)}"
        )
    return Image.fromarray(image)


def read_caption(
    text: str, keep_punctuation: bool = False, language: str | None = None, mirror: bool = False
) -> Caption:
    if not isinstance(text, str):
        raise InputError(f"a caption must be text, not {text!r:.60}")
    caption = segment(Caption(tokenise(text)), language)
    if all(map(is_punctuation, caption.tokens)):
        raise InputError(f"the caption {text!r:.60} has no words")
    caption = caption if keep_punctuation else caption.without_punctuation()
    check_length(caption.tokens, f"{text!r:.40}…")
    return caption.mirrored() if mirror else caption


def apply(
    checkpoint: Checkpoint,
    caption: Caption,
    picture: Picture | Image.Image | None = None,
    regions: Regions | None = None,
) -> ParsedCaption:
    """Parse one caption. Any `regions` must come from the model's own extractor."""
    if not isinstance(checkpoint.model, Parser):
        raise InputError("this model does not parse captions")
    seen = regions is not None and (isinstance(checkpoint.model, Cliora) or reads_regions(checkpoint))
    return replace(_apply_all(checkpoint, {0: caption}, {0: regions} if regions and seen else {})[0], picture=picture)


@torch.no_grad()
def _apply_all(
    checkpoint: Checkpoint, captions: Mapping[int, Caption], regions: Mapping[int, Regions]
) -> dict[int, ParsedCaption]:
    model, known, found = checkpoint.model, set(checkpoint.words), {}
    for keys, examples in grouped_examples(checkpoint, captions, regions):
        parses, by_length = predict(model, examples), defaultdict(list)
        for row, key in enumerate(keys):
            tokens = captions[key].tokens
            unknown = tuple(dict.fromkeys(token for token in tokens if token not in known))
            found[key] = ParsedCaption(captions[key], parses[row], regions=regions.get(key), unknown_words=unknown)
            by_length[len(tokens)].append(row)
        if not isinstance(model, Cliora):
            continue
        for n, same in by_length.items():
            size = max(2 * _CELLS // (n * (n + 1)), 1)
            for rows in (same[start : start + size] for start in range(0, len(same), size)):
                batch = examples.batch(rows, boxes=True).to(next(model.parameters()).device)
                own = [keys[row] for row in rows]
                found.update(zip(own, _with_chart(model, batch, [found[key] for key in own]), strict=True))
    return found


def _with_chart(model: Cliora, batch: Batch, parsed: list[ParsedCaption]) -> Iterator[ParsedCaption]:
    """`parsed`, with what the chart holds of their nodes."""
    encoding, (count, n) = model.encode(batch, outside=batch.features is not None), batch.tokens.shape
    vectors = encoding.cells.inside_vector.cpu().numpy()  # [B, C, D]
    marginals = span_marginals(encoding.cells.split_scores).clamp_max(1).cpu() if n > 1 else torch.ones(count, 1)
    phrases = None if encoding.word_scores is None else model.phrases(batch, encoding.word_scores)
    for b, own in enumerate(parsed):
        cells, attention = [level_start(n, j - i) + i for i, j in own.spans], {}
        if phrases is not None and own.regions is not None:
            attention = dict(zip(own.spans, phrases.regions[b, cells, : len(own.regions.boxes)].tolist(), strict=True))
        elif encoding.word_scores is not None and own.regions is not None:
            scores = encoding.word_scores[b, :, : len(own.regions.boxes)].cpu()  # [n, M]
            weights, confidence = scores.softmax(-1).tolist(), scores.amax(-1).tolist()
            for i, j in own.spans:
                best = max(range(i, j), key=confidence.__getitem__)
                attention[i, j] = weights[head_of((i, j), own.spans) if model.config.formulation.head_word else best]
        probabilities = tuple(marginals[b, cells].tolist())
        yield replace(own, attention=attention, vectors=vectors[b, cells], probabilities=probabilities)
