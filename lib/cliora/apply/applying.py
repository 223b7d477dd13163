"""A trained model applied to captions: the one pipeline of `cliora.parse`, the command and the explorer."""

from collections import defaultdict
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from cliora.apply.distribution import ChartTrees, GrammarTrees
from cliora.apply.loading import region_count
from cliora.apply.parsed import ParsedCaption
from cliora.chart import cell_spans
from cliora.comparison import CompoundPcfg
from cliora.comparison.pcfg_chart import FactoredRules, labelled_marginals
from cliora.corpus import Caption, Picture, Vocabulary
from cliora.corpus.pictures import upright
from cliora.corpus.text import normalise
from cliora.corpus.vectors import sentence_vectors
from cliora.corpus.vocabulary import UNKNOWN
from cliora.errors import InputError
from cliora.models import Batch, Checkpoint, Cliora, Parser
from cliora.regions import Extractor, Regions
from cliora.regions.extract import regions_of
from cliora.structure import top_down

_CELLS = 1 << 14  # chart cells in a batch
_MANY = 4096  # captions. Fewer are parsed sooner than the kernels are loaded, let alone compiled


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

    Without `chart`, they have no attention, vectors or distribution over trees, which take a second pass.
    """
    model, known = checkpoint.model, set(checkpoint.words) - {UNKNOWN}
    if not isinstance(model, Parser):
        raise InputError("this model does not parse captions")
    good = {index: _checked(look(own)) if look else own for index, own in enumerate(pending) if not own.error}
    for indices, batch in _batches(checkpoint, good):
        with _without_kernels(model) if isinstance(model, Cliora) and len(good) < _MANY else nullcontext():
            parsed = _parsed(model, batch, [good[index] for index in indices], known, chart)
        good.update(zip(indices, parsed, strict=True))
    return [good.get(index, own) for index, own in enumerate(pending)]


@contextmanager
def _without_kernels(model: Cliora) -> Iterator[None]:
    backend, model.chart.backend = model.chart.backend, "torch"
    try:
        yield
    finally:
        model.chart.backend = backend


def _parsed(
    model: Parser, batch: Batch, parsed: list[ParsedCaption], known: set[str], chart: bool
) -> list[ParsedCaption]:
    try:
        parses = model.parse(batch)
    except InputError:  # a user's parser may be unable to read captions whose photographs are bad
        if all(own.error for own in parsed):
            return parsed
        raise
    for k, (own, parse) in enumerate(zip(parsed, parses, strict=True)):
        unknown = tuple(at for at, token in enumerate(own.tokens) if token not in known)
        parsed[k] = replace(own, parse=replace(parse, unknown=unknown))
    if chart and isinstance(model, Cliora):
        return list(_with_chart(model, batch, parsed))
    return list(_with_grammar(model, batch, parsed)) if chart and isinstance(model, CompoundPcfg) else parsed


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
            some = keys[start : start + size]
            batch = Batch(**torch.utils.data.default_collate(list(map(inputs, some))))
            if hook := type(model).contextual_vectors:  # as in training, it reads forwards
                way = -1 if checkpoint.record.get("mirror") else 1
                vectors = torch.stack(list(map(torch.as_tensor, hook([captions[key].tokens[::way] for key in some]))))
                batch = replace(batch, contextual=vectors.float() if way > 0 else vectors.float().flip(1))
            yield some, batch.to(next(model.parameters()).device)


def _with_chart(model: Cliora, batch: Batch, parsed: list[ParsedCaption]) -> Iterator[ParsedCaption]:
    """`parsed`, with what the chart holds of their spans."""
    state, n = model.encode(batch, outside=batch.features is not None), batch.tokens.shape[1]
    splits, weighed = [scores.log_softmax(-1) for scores in state.cells.split_scores], []
    if state.queries is not None:
        scores, asked = model.grounding_scores(state), [[own.spans for own in parsed]]
        # Our hooks answer for any span. A user's are promised a tree.
        if all(hook.__module__.startswith("cliora.") for hook in (model.head_words, model.node_scores)):
            asked.insert(0, [top_down(cell_spans(n))] * len(parsed))
        weighed = [(spans, model.node_scores(state, spans, scores).softmax(-1).cpu().numpy()) for spans in asked]
    vectors, marginals, *levels = (
        x.cpu().numpy() for x in (state.cells.inside_vector, state.marginals.clamp_max(1), *splits)
    )
    for b, own in enumerate(parsed):
        attention = {span: row for spans, weights in weighed for span, row in zip(spans[b], weights[b], strict=True)}
        trees = ChartTrees(marginals[b], [level[b] for level in levels])
        yield replace(own, attention=attention, cell_vectors=vectors[b], trees=trees)


def _with_grammar(model: CompoundPcfg, batch: Batch, parsed: list[ParsedCaption]) -> Iterator[ParsedCaption]:
    """`parsed`, with their posteriors."""
    rules = model.rules_at_mean(batch)
    totals, labelled = labelled_marginals(rules)
    marginals = F.pad(labelled.sum(-1).clamp_max(1), (batch.tokens.shape[1], 0), value=1).cpu().numpy()
    root, by_parent, by_caption, emission = (
        x.cpu() for x in (rules.root, rules.by_parent, rules.by_sequence, rules.emission)
    )
    for b, (own, total) in enumerate(zip(parsed, totals.tolist(), strict=True)):
        alone = FactoredRules(root[b, None], by_parent, by_caption[b, None], emission[b, None])
        yield replace(own, trees=GrammarTrees(marginals[b], alone, total))
