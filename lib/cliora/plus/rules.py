"""Rules of English, written by hand, in the place of the lexicon. CLIORA+ does without them.

They are the help that ``decoding = helped`` gives every system alike, and how the models of version 0.1 decode.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cliora.chart import cell_spans, node_spans
from cliora.models import Cliora, ForwardPass, ModelConfig, parameter
from cliora.models.batch import grounded_parses
from cliora.structure import Parse, Tree

_LONGEST_CHUNK = 4  # words; most base noun phrases are no longer


def plurals(words: Sequence[str], vocabulary: Sequence[str] = ()) -> Tensor:
    """[V]: which `words` are spelt like the English plural of a word of `vocabulary`, or else of one another."""
    known = set(vocabulary or words)

    def is_plural(word: str) -> bool:
        if word in ("people", "children") or word.endswith("men"):
            return True
        singulars = (word[:-1], word.removesuffix("es"), word.replace("ies", "y"))
        return word.endswith("s") and not word.endswith("ss") and any(s in known for s in singulars if s != word)

    return torch.tensor([is_plural(word) for word in words])


def choose_boxes(scores: Tensor, boxes: Tensor, plural: Tensor, count: int) -> Tensor:
    """[B, n, 4]: the best of `boxes` [B, M, 4] by `scores` [B, n, M]; where `plural`, the union of `count`."""
    ranked, regions = (x[..., :count] for x in scores.sort(descending=True, stable=True))
    regions = torch.where(plural[..., None] & (ranked > -torch.inf), regions, regions[..., :1])
    chosen = boxes[torch.arange(len(boxes))[:, None, None], regions]  # [B, n, count, 4]
    return torch.cat([chosen[..., :2].amin(2), chosen[..., 2:].amax(2)], -1)


def last_words(nodes: Tensor) -> Tensor:
    """[B, 2n − 1]: the last word of each of `nodes` [B, 2n − 1, 2]. A long node of two phrases follows the first."""
    start, end = nodes.unbind(-1)
    split, place = end.roll(-1, 1), torch.arange(end.shape[1], device=end.device)  # a node's left child comes next
    follows = (end - start > _LONGEST_CHUNK) & (split - start > 1) & (end - split > 1)
    head = torch.where(follows, len(place), place).flip(1).cummin(1).values.flip(1)  # the next that does not follow
    return end.gather(1, head) - 1


@dataclass(frozen=True, kw_only=True)
class RulesConfig(ModelConfig):
    head_word: bool = parameter(
        False,
        "a phrase takes its last word's box",
        images=True,
        decoding=True,
        helps=("boxes", "the last word as head"),
    )
    plural_boxes: int = parameter(
        1,
        "a plural takes the union of this many regions",
        images=True,
        decoding=True,
        helps=("boxes", "unions for plurals"),
        off=1,
    )


class EnglishRules(Cliora):
    config_type = RulesConfig
    plural: Tensor

    def __init__(self, config: RulesConfig, word_vectors: Tensor | None = None, words: Sequence[str] = ()) -> None:
        super().__init__(config, word_vectors, words)
        unnamed = [""] * (config.vocabulary_size - len(words))
        self.register_buffer("plural", plurals([*words, *unnamed]), persistent=False)

    def head_words(self, trees: Sequence[Tree], scores: Tensor) -> Tensor:
        if not self.config.head_word:
            return super().head_words(trees, scores)
        return last_words(node_spans(trees, scores.device))

    def decode_boxes(self, state: ForwardPass, trees: Sequence[Tree]) -> list[Parse]:
        batch, count, scores = state.batch, self.config.plural_boxes, self.grounding_scores(state)
        assert batch.boxes is not None
        plural = self.plural[batch.tokens]  # [B, n]
        of_heads = plural.take_along_dim(self.head_words(trees, scores), 1)
        nodes = choose_boxes(self.node_scores(state, trees, scores), batch.boxes, of_heads, count)
        parses = grounded_parses(trees, nodes, choose_boxes(scores, batch.boxes, plural, count), scores)
        return [_by_last_words(parse) for parse in parses] if self.config.head_word else parses

    def add_words(self, known: Sequence[str], new: Sequence[str]) -> None:
        super().add_words(known, new)
        # Only the known words count as singulars, or a caption's boxes would depend on the other captions.
        self.plural = torch.cat([self.plural, plurals(new, known).to(self.plural.device)])


def _by_last_words(parse: Parse) -> Parse:
    words = parse.word_boxes or ()
    return replace(parse, phrase_boxes={(i, j): words[j - 1] for i, j in cell_spans(len(words))})
