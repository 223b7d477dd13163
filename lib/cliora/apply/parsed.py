"""What parsing gives for a caption, and a table of such results."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from cliora.apply.distribution import Alternative, ChartTrees, GrammarTrees
from cliora.apply.lines import format_prediction, nested
from cliora.chart import cell_index, cell_spans
from cliora.corpus import Caption, Picture
from cliora.errors import InputError
from cliora.regions import Regions
from cliora.structure import Box, Parse, Span

if TYPE_CHECKING:
    import nltk
    import pandas as pd
    from matplotlib.figure import Figure


class RankedRegion(NamedTuple):
    box: Box
    score: float  # a phrase's scores sum to one


@dataclass(frozen=True, repr=False)
class ParsedCaption:
    """A caption's tree and, with a picture, each node's box in its pixels. It draws itself in a notebook."""

    caption: Caption
    parse: Parse = field(default=Parse(()))
    picture: Picture | Image.Image | None = None
    regions: Regions | None = None
    attention: dict[Span, np.ndarray] = field(default_factory=dict, compare=False)  # [M], how a phrase weighs regions
    cell_vectors: np.ndarray | None = field(default=None, compare=False)  # [C, D] inside vectors, in chart order
    trees: ChartTrees | GrammarTrees | None = field(default=None, compare=False)  # the distribution over all trees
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

    @property
    def vectors(self) -> np.ndarray | None:
        """[2n − 1, D], parallel to `spans`."""
        return None if self.cell_vectors is None else self.cell_vectors[list(map(self._cell, self.spans))]

    @property
    def probabilities(self) -> tuple[float, ...] | None:
        """That each of `spans` is a node, over all the caption's trees."""
        return tuple(self.trees.marginals[list(map(self._cell, self.spans))].tolist()) if self.trees else None

    @property
    def marginals(self) -> dict[Span, float] | None:
        """The same for every span of two words or more, shortest first."""
        n = len(self.tokens)
        return dict(zip(cell_spans(n)[n:], self.trees.marginals[n:].tolist(), strict=True)) if self.trees else None

    @property
    def entropy(self) -> float | None:
        """Of a chart's distribution over trees, in nats."""
        return self.trees.entropy() if isinstance(self.trees, ChartTrees) else None

    @property
    def log_probability(self) -> float | None:
        """Of the caption under a PCFG, at z = μ. No rule derives a single word."""
        return self.trees.log_probability if isinstance(self.trees, GrammarTrees) and len(self.tokens) > 1 else None

    def top(self, count: int) -> list[Alternative]:
        """The `count` likeliest trees, likeliest first; or all, if there are fewer."""
        if self.trees is None:
            raise InputError(self.error or "this model has no distribution over trees")
        return self.trees.top(_counted(count))

    def vector(self, span: Span) -> np.ndarray:
        """[D]: the inside vector of any span, in the tree or not."""
        if self.cell_vectors is None:
            raise InputError(self.error or "this model has no vectors for spans")
        return self.cell_vectors[self._cell(span)]

    def ranked_regions(self, span: Span, count: int | None = None) -> list[RankedRegion]:
        """The regions of any phrase, best first: all, or the first `count`."""
        weights = self.attention.get(cell_spans(len(self.tokens))[self._cell(span)])
        if weights is None or self.regions is None:
            raise InputError(self.error or f"the span {span} has no scores for regions: it needs an image and a CLIORA")
        order = np.argsort(-weights, kind="stable")[: None if count is None else _counted(count)]
        return list(map(RankedRegion, map(tuple, self.regions.boxes[order].tolist()), weights[order].tolist()))

    def _cell(self, span: Span) -> int:
        if not 0 <= span[0] < span[1] <= len(self.tokens):
            raise InputError(f"{span} is not a span of the {len(self.tokens)} words {' '.join(self.tokens)!r:.60}")
        return cell_index(len(self.tokens), *span)

    def nltk_tree(self) -> "nltk.Tree":
        """The tree over its words, with the label ``X`` on every node. It needs the package nltk."""
        from nltk import Tree

        tree = nested(self.parse, self.tokens, lambda children: Tree("X", children))
        return tree if isinstance(tree, Tree) else Tree("X", self.tokens if self.spans else ())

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


def _counted(count: int) -> int:
    if not isinstance(count, int | np.integer) or count < 1:
        raise InputError(f"the count must be a whole number of at least 1, not {count!r}")
    return count


def data_frame(parsed: Iterable[ParsedCaption]) -> "pd.DataFrame":
    """A row for each node of each tree, and one for a caption that has no tree. ``caption`` counts from 0."""
    import pandas as pd

    rows = []
    for index, own in enumerate(parsed):
        shared = {"caption": index, "text": " ".join(own.tokens), "error": own.error}
        shared |= {"entropy": own.entropy, "log_probability": own.log_probability}
        probabilities = own.probabilities
        for k, (i, j) in enumerate(own.spans):
            node = {"start": i, "end": j, "phrase": " ".join(own.tokens[i:j]), "guess": own.parse.is_guess((i, j))}
            rows.append(
                shared | node | {"probability": probabilities and probabilities[k], "box": own.boxes and own.boxes[k]}
            )
        rows += [shared] * (not own.spans)
    columns = "caption text start end phrase probability box guess entropy log_probability error".split()  # noqa: SIM905
    types = {"start": "Int64", "end": "Int64", "guess": "boolean"}
    types |= dict.fromkeys(("probability", "entropy", "log_probability"), "float")
    return pd.DataFrame(rows, columns=columns).astype(types)
