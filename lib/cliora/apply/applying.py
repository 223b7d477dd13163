"""A trained model applied to captions: the one pipeline of `cliora.parse`, the command and the explorer."""

from collections import defaultdict
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image

from cliora.apply.lines import format_prediction
from cliora.apply.loading import region_count
from cliora.chart import cell_index
from cliora.corpus import Caption, Picture, Vocabulary
from cliora.corpus.pictures import upright
from cliora.corpus.text import normalise
from cliora.corpus.vectors import sentence_vectors
from cliora.corpus.vocabulary import UNKNOWN
from cliora.errors import InputError
from cliora.models import Batch, Checkpoint, Cliora, Parser
from cliora.regions import Extractor, Regions
from cliora.regions.extract import regions_of
from cliora.structure import Box, Parse, Span

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CELLS = 1 << 14  # chart cells in a batch


@dataclass(frozen=True, repr=False)
class ParsedCaption:
    """A caption's tree and, with a picture, each node's box in its pixels. It draws itself in a notebook."""

    caption: Caption
    parse: Parse = field(default=Parse(()))
    picture: Picture | Image.Image | None = None
    regions: Regions | None = None
    attention: dict[Span, list[float]] = field(default_factory=dict)  # how each node weighs the regions
    vectors: np.ndarray | None = field(default=None, compare=False)  # [2n − 1, D] inside vectors, parallel to `spans`
    probabilities: tuple[float, ...] | None = None  # that each of `spans` is a node, over all the caption's trees
    error: str | None = None  # why one of a list of captions has no tree, or no boxes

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

    @property
    def unknown_words(self) -> tuple[str, ...]:
        return self.parse.unknown_words(self.tokens)

    @property
    def guesses(self) -> tuple[Span, ...]:
        """The nodes that hold an unknown word, and whose boxes are therefore guesses."""
        return tuple(filter(self.parse.is_guess, self.spans))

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


Look = Callable[[ParsedCaption], ParsedCaption]  # adds a caption's regions, or else an error


def detect(
    checkpoint: Checkpoint, extractor: Extractor, seen: MutableMapping[str, Regions], own: ParsedCaption
) -> ParsedCaption:
    """`own`, with the regions of its picture, if it has one. They wait in `seen` for the picture's other captions."""
    if (picture := own.picture) is None:
        return own
    place, frame = (picture.path.resolve(), picture.size) if isinstance(picture, Picture) else (id(picture), None)
    if (key := f"{extractor.name} {place} {frame}") not in seen:
        try:
            pixels = picture.open() if isinstance(picture, Picture) else upright(picture)
        except (InputError, OSError) as error:
            return replace(own, picture=None, error=str(error))
        (seen[key],) = regions_of([(pixels, frame)], extractor, region_count(checkpoint))
    return replace(own, regions=seen[key])


def apply(
    checkpoint: Checkpoint,
    caption: Caption,
    picture: Picture | Image.Image | None = None,
    regions: Regions | None = None,
) -> ParsedCaption:
    """Parse one caption. Any `regions` must come from the model's own extractor."""
    return apply_all(checkpoint, [ParsedCaption(caption, picture=picture, regions=regions)])[0]


@torch.no_grad()
def apply_all(
    checkpoint: Checkpoint, pending: Sequence[ParsedCaption], look: Look | None = None, *, chart: bool = True
) -> list[ParsedCaption]:
    """`pending`, with their parses. One that comes with an error is left; one that `look` gives one is read as text.

    Without `chart`, they have no attention, vectors or probabilities, which take a second pass.
    """
    model, known = checkpoint.model, set(checkpoint.words) - {UNKNOWN}
    if not isinstance(model, Parser):
        raise InputError("this model does not parse captions")
    good = {index: _checked(look(own)) if look else own for index, own in enumerate(pending) if not own.error}
    for indices, batch in _batches(checkpoint, good):
        parsed = [good[index] for index in indices]
        try:
            parses = model.parse(batch)
        except InputError:  # a user's parser may be unable to read captions whose photographs are bad
            if all(own.error for own in parsed):
                continue
            raise
        for k, (own, parse) in enumerate(zip(parsed, parses, strict=True)):
            unknown = tuple(at for at, token in enumerate(own.tokens) if token not in known)
            parsed[k] = replace(own, parse=replace(parse, unknown=unknown))
        if chart and isinstance(model, Cliora):
            parsed = list(_with_chart(model, batch, parsed))
        good.update(zip(indices, parsed, strict=True))
    return [good.get(index, own) for index, own in enumerate(pending)]


def _checked(own: ParsedCaption) -> ParsedCaption:
    if own.regions is None or all(x.size and np.isfinite(x).all() for x in (own.regions.boxes, own.regions.features)):
        return own
    return replace(own, regions=None, error="the image has no regions, or some that are not finite")


def _batches(checkpoint: Checkpoint, captions: dict[int, ParsedCaption]) -> Iterator[tuple[list[int], Batch]]:
    """The keys of captions with equally many words and equally many regions, and their batch, which has no padding."""
    model, vocabulary, groups, sentences = checkpoint.model, Vocabulary(checkpoint.words), defaultdict(list), {}
    for key, own in captions.items():
        groups[len(own.tokens), len(own.regions.boxes) if own.regions else 0].append(key)
    if captions and (encoder := checkpoint.record.get("text_encoder")):
        sentences = dict(zip(captions, sentence_vectors([c.tokens for c in captions.values()], encoder), strict=True))

    def inputs(key: int) -> dict[str, np.ndarray]:
        """One caption's row of each field of the batch."""
        row = {"tokens": np.array(vocabulary.encode(captions[key].tokens))}
        if sentences:
            row["sentences"] = sentences[key].astype(np.float32)
        if regions := captions[key].regions:
            # A name of several words, such as "tennis ball", counts as its last; <unk>, whose id is 0, is no name.
            names = vocabulary.encode(normalise(name).rpartition(" ")[2] for name in regions.labels)
            row["labels"] = np.array([name or -1 for name in names] + [-1] * (len(regions.boxes) - len(names)))
            row |= {"boxes": regions.boxes.astype(np.float32), "features": regions.features.astype(np.float32)}
        return row

    for (n, _), keys in groups.items():
        size = min(max(2 * _CELLS // (n * (n + 1)), 1), model.parsed_together)
        for start in range(0, len(keys), size):
            batch = Batch(**torch.utils.data.default_collate(list(map(inputs, keys[start : start + size]))))
            yield keys[start : start + size], batch.to(next(model.parameters()).device)


def _with_chart(model: Cliora, batch: Batch, parsed: list[ParsedCaption]) -> Iterator[ParsedCaption]:
    """`parsed`, with what the chart holds of their nodes."""
    state, n = model.encode(batch, outside=batch.features is not None), batch.tokens.shape[1]
    vectors, marginals = state.cells.inside_vector.cpu().numpy(), state.marginals.clamp_max(1).cpu()
    trees, weights = [own.spans for own in parsed], None
    if state.queries is not None:
        weights = model.node_scores(state, trees, model.grounding_scores(state)).softmax(-1).tolist()  # [B, 2n − 1, M]
    for b, own in enumerate(parsed):
        cells = [cell_index(n, i, j) for i, j in own.spans]
        attention = dict(zip(own.spans, weights[b], strict=True)) if weights else {}
        probabilities = tuple(marginals[b, cells].tolist())
        yield replace(own, attention=attention, vectors=vectors[b, cells], probabilities=probabilities)
