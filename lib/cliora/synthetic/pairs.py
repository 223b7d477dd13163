"""Minimal pairs for the built-in scenes: one caption, true of two scenes, with another tree in each."""

from collections import defaultdict
from collections.abc import Iterable
from random import Random

from cliora.corpus.types import Caption, Constituent, Phrase
from cliora.synthetic.grammar import Node, Reading, article, readings
from cliora.synthetic.scenes import sample_scene, scene_random
from cliora.synthetic.shapes import Thing


def minimal_pairs(images: Iterable[str], seed: int = 0) -> list[Caption]:
    """New captions for the `images` that `write_scenes` drew with `seed`; at most as many pairs as there are images.

    The two captions of a pair are neighbours and have the same words. The first attaches its last phrase high, to
    the subject, and the second low.
    """
    images, rng = list(dict.fromkeys(images)), Random(seed)
    found: dict[tuple[str, ...], tuple[list[tuple[str, Reading]], ...]] = defaultdict(lambda: ([], []))
    for image in images:
        things = sample_scene(scene_random(image, seed))
        for subject in things:
            for reading in readings(subject, [thing for thing in things if thing != subject]):
                words = (*(thing.shape for thing in reading.things), *reading.relations)
                found[words][reading.low].append((image, reading))
    ambiguous, captions = [sides for sides in found.values() if all(sides)], []
    for sides in rng.sample(ambiguous, min(len(ambiguous), len(images))):
        pair = [rng.choice(side) for side in sides]
        names = list(map(_true_of_both, *(reading.things for _, reading in pair)))
        for image, reading in pair:
            phrases = (Node("NP", name, thing) for name, thing in zip(names, reading.things, strict=True))
            captions.append(_caption(reading.tree(*phrases), image))
    return captions


def _true_of_both(a: Thing, b: Thing) -> tuple[str, ...]:
    words = [a.colour] * (a.colour == b.colour and not (a.dark or b.dark)) + [a.shape]
    return article(a.shape, words[0]), *words


def _caption(root: Node, image: str) -> Caption:
    words, phrases = list[str](), list[Phrase]()

    def constituents(node: Node | str) -> list[Constituent]:
        if isinstance(node, str):
            words.append(node)
            return []
        start, below = len(words), [own for child in node.children for own in constituents(child)]
        if node.thing is not None:
            phrases.append(Phrase((start, len(words)), (node.thing.box,)))
        return [Constituent((start, len(words)), node.label), *below] if len(words) - start > 1 else []

    tree = tuple(constituents(root))
    return Caption(tuple(words), image, tree, tuple(phrases))
