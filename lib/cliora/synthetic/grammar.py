"""The grammar that describes the built-in scenes. Every caption is true of its scene.

In "a ball above a box near a star", either the ball or the box is near the star, never both. The tree
attaches the last phrase to the one that is, so only the picture settles it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from cliora.synthetic.shapes import SIDE, Thing

SMALL, LARGE = 13, 17  # radii; things between them are neither
VERBS = {
    "ball": ("rolls", "rolling"),
    "ring": ("spins", "spinning"),
    "box": ("sits", "sitting"),
    "star": ("shines", "shining"),
    "kite": ("flies", "flying"),
    "tree": ("grows", "growing"),
    "house": ("stands", "standing"),
    "cross": ("hangs", "hanging"),
    "boat": ("floats", "floating"),
    "heart": ("beats", "beating"),
}
_DEFINITE = ("tree", "house", "cross", "star")  # as with "the sun", some nouns prefer "the"
_ADVERBS, _VIEWS = ("quietly", "slowly", "gently"), ("picture", "scene")


def _distance(a: Thing, b: Thing) -> float:
    return math.hypot(a.x - b.x, a.y - b.y)


# Each relation's margin in pixels: it holds if positive, and plainly fails if below −_PLAINLY.
RELATIONS: dict[str, Callable[[Thing, Thing], float]] = {
    "above": lambda a, b: b.y - a.y - max(20, 0.7 * abs(a.x - b.x)),
    "below": lambda a, b: a.y - b.y - max(20, 0.7 * abs(a.x - b.x)),
    "beside": lambda a, b: min(18 - abs(a.y - b.y), 70 - abs(a.x - b.x)),
    "near": lambda a, b: 50 - _distance(a, b),
    "opposite": lambda a, b: _distance(a, b) - 85,
}
_PLAINLY = 15


@dataclass(frozen=True)
class Node:
    """A tree node over words or nodes. `thing` is what a base noun phrase refers to."""

    label: str
    children: "tuple[Node | str, ...]"
    thing: Thing | None = None


def _node(label: str, *children: Node | str) -> Node:
    return Node(label, children)


def _relations(a: Thing, b: Thing) -> list[str]:
    return [word for word, margin in RELATIONS.items() if margin(a, b) > 0]


def article(shape: str, next_word: str) -> str:
    return "the" if shape in _DEFINITE else "an" if next_word[0] in "aeiou" else "a"


class Reading(NamedTuple):
    """What "a ball above a box near a star" means in one scene. If `low`, it is the box that is near the star."""

    things: tuple[Thing, Thing, Thing]
    relations: tuple[str, str]
    low: bool

    def tree(self, subject: Node, middle: Node, last: Node) -> Node:
        """Over the noun phrases of the three things."""
        first, second = (_node("IN", word) for word in self.relations)
        trailing = _node("PP", second, last)
        if self.low:
            return _node("NP", subject, _node("PP", first, _node("NP", middle, trailing)))
        return _node("NP", _node("NP", subject, _node("PP", first, middle)), trailing)


def readings(subject: Thing, others: list[Thing]) -> list[Reading]:
    """All that are true of `subject` and two of the `others`, while the other attachment is plainly false."""
    return [
        Reading((subject, middle, last), (first, second), host == middle)
        for middle in others
        for first in _relations(subject, middle)
        for last in others
        if last != middle
        for host, rival in ((subject, middle), (middle, subject))
        for second in _relations(host, last)
        if second != first and RELATIONS[second](rival, last) < -_PLAINLY
    ]


class Describer:
    """Draws captions for one scene."""

    def __init__(self, things: list[Thing], rng: Random) -> None:
        self.things, self.rng = things, rng

    def caption(self) -> Node:
        """A sentence or a noun phrase, ending in a full stop more often than not."""
        rng = self.rng
        subject, *self.unused = rng.sample(self.things, len(self.things))
        choice = rng.random()
        if choice < 0.2:
            tree = self._two_attachments(subject)
        elif choice < 0.45:
            tree = self._modified(subject)
        elif choice < 0.55:
            other = self.unused.pop()
            tree = _node("NP", self._modified(subject), _node("CC", "and"), self._noun_phrase(other))
            if rng.random() >= 0.5:
                tree = _node("S", tree, _node("VP", _node("VBP", "are"), _place("in", rng.choice(_VIEWS))))
        else:
            tree = _node("S", self._modified(subject), self._predicate(subject))
        return _node(tree.label, *tree.children, _node(".", ".")) if rng.random() < 0.85 else tree

    def _two_attachments(self, subject: Thing) -> Node:
        if not (options := readings(subject, self.unused)):
            return _node("NP", self._noun_phrase(subject), self._place(subject))
        reading = self.rng.choice(options)
        return reading.tree(*map(self._noun_phrase, reading.things))

    def _noun_phrase(self, thing: Thing) -> Node:
        rng, words = self.rng, []
        if not SMALL <= thing.radius <= LARGE and rng.random() < 0.4:
            words.append(self._size(thing))
        if thing.striped and rng.random() < 0.5:
            words.append(_node("JJ", "striped"))
        if rng.random() < 0.6:
            words.append(self._colour(thing))
        first: Node | str = words[0] if words else thing.shape
        while isinstance(first, Node):
            first = first.children[0]
        determiner = article(thing.shape, first)
        if rng.random() < 0.25:
            determiner = "one" if thing.radius < SMALL else "this" if thing.y > SIDE / 2 else "that"
        return Node("NP", (_node("DT", determiner), *words, _node("NN", thing.shape)), thing)

    def _size(self, thing: Thing) -> Node:
        word = _node("JJ", "small" if thing.radius < SMALL else "large")
        extreme = not SMALL - 2 <= thing.radius <= LARGE + 2
        return _node("ADJP", _node("RB", "very"), word) if extreme else word

    def _colour(self, thing: Thing) -> Node:
        word = _node("JJ", thing.colour)
        return _node("ADJP", _node("JJ", "dark"), word) if thing.dark else word

    def _modified(self, thing: Thing) -> Node:
        """A noun phrase, perhaps with a prepositional phrase, a participle or a relative clause."""
        phrase, choice = self._noun_phrase(thing), self.rng.random()
        if choice < 0.25:
            return _node("NP", phrase, self._where(thing))
        if choice < 0.33:
            return _node("NP", phrase, self._action(thing, participle=True))
        if choice < 0.43:
            return _node("NP", phrase, _node("SBAR", _node("WDT", "which"), self._action(thing)))
        return phrase

    def _predicate(self, thing: Thing) -> Node:
        choice = self.rng.random()
        if choice < 0.3:
            return _node("VP", _node("VBZ", "is"), self._action(thing, participle=True))
        if choice < 0.4:
            return _node("VP", _node("VBZ", "is"), self._where(thing))
        if choice < 0.48:
            return _node("VP", _node("VBZ", "looks"), self._colour(thing))
        return self._action(thing)

    def _action(self, thing: Thing, participle: bool = False) -> Node:
        parts = [_node("VBG" if participle else "VBZ", VERBS[thing.shape][participle])]
        if self.rng.random() < 0.15:
            parts.append(_node("ADVP", _node("RB", "rather"), _node("RB", self.rng.choice(_ADVERBS))))
        return _node("VP", *parts, self._where(thing))

    def _where(self, thing: Thing) -> Node:
        options = [(word, other) for other in self.unused for word in _relations(thing, other)]
        if not options or self.rng.random() < 0.2:
            return self._place(thing)
        word, other = self.rng.choice(options)
        self.unused.remove(other)
        return _node("PP", _node("IN", word), self._noun_phrase(other))

    def _place(self, thing: Thing) -> Node:
        dx, dy = thing.x / SIDE - 0.5, thing.y / SIDE - 0.5
        if max(abs(dx), abs(dy)) < 0.17:
            return _place("in", "middle")
        if min(abs(dx), abs(dy)) > 0.25:
            return _place("in", "corner")
        if abs(dx) > abs(dy):
            return _place("on", "left" if dx < 0 else "right")
        return _place("at", "top" if dy < 0 else "bottom")


def _place(preposition: str, noun: str) -> Node:
    return _node("PP", _node("IN", preposition), _node("NP", _node("DT", "the"), _node("NN", noun)))
