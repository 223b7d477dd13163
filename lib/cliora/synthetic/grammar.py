"""The grammar that describes the built-in scenes. Every caption is true of its scene.

In "a ball above a box near a star", either the ball or the box is near the star, never both. The tree
attaches the last phrase to the one that is, so only the picture settles it.

A caption is built as a bracketed tree. ``NP=2`` is a base noun phrase that refers to the second thing.
"""

import math
import re
from collections.abc import Callable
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
_PLACE = "(PP (IN {}) (NP (DT the) (NN {})))"

# Each relation's margin in pixels: it holds if positive, and plainly fails if below −_PLAINLY.
RELATIONS: dict[str, Callable[[Thing, Thing], float]] = {
    "above": lambda a, b: b.y - a.y - max(20, 0.7 * abs(a.x - b.x)),
    "below": lambda a, b: a.y - b.y - max(20, 0.7 * abs(a.x - b.x)),
    "beside": lambda a, b: min(18 - abs(a.y - b.y), 70 - abs(a.x - b.x)),
    "near": lambda a, b: 50 - math.hypot(a.x - b.x, a.y - b.y),
    "opposite": lambda a, b: math.hypot(a.x - b.x, a.y - b.y) - 85,
}
_PLAINLY = 15


def _relations(a: Thing, b: Thing) -> list[str]:
    return [word for word, margin in RELATIONS.items() if margin(a, b) > 0]


def words_of(tree: str) -> str:
    return re.sub(r"\(\S+ |\)", "", tree)


def article(shape: str, next_word: str) -> str:
    return "the" if shape in _DEFINITE else "an" if next_word[0] in "aeiou" else "a"


class Reading(NamedTuple):
    """What "a ball above a box near a star" means in one scene. If `low`, it is the box that is near the star."""

    things: tuple[Thing, Thing, Thing]
    relations: tuple[str, str]
    low: bool

    def tree(self, subject: str, middle: str, last: str) -> str:
        """Over the noun phrases of the three things."""
        first, second = self.relations
        if self.low:
            return f"(NP {subject} (PP (IN {first}) (NP {middle} (PP (IN {second}) {last}))))"
        return f"(NP (NP {subject} (PP (IN {first}) {middle})) (PP (IN {second}) {last}))"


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

    def caption(self) -> str:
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
            tree = f"(NP {self._modified(subject)} (CC and) {self._noun_phrase(other)})"
            if rng.random() >= 0.5:
                tree = f"(S {tree} (VP (VBP are) {_PLACE.format('in', rng.choice(_VIEWS))}))"
        else:
            tree = f"(S {self._modified(subject)} {self._predicate(subject)})"
        return f"{tree.removesuffix(')')} (. .))" if rng.random() < 0.85 else tree

    def _two_attachments(self, subject: Thing) -> str:
        if not (options := readings(subject, self.unused)):
            return f"(NP {self._noun_phrase(subject)} {_place(subject)})"
        reading = self.rng.choice(options)
        return reading.tree(*map(self._noun_phrase, reading.things))

    def _noun_phrase(self, thing: Thing) -> str:
        rng, adjectives = self.rng, []
        if not SMALL <= thing.radius <= LARGE and rng.random() < 0.4:
            adjectives.append(_size(thing))
        if thing.striped and rng.random() < 0.5:
            adjectives.append("(JJ striped)")
        if rng.random() < 0.6:
            adjectives.append(_colour(thing))
        rest = " ".join([*adjectives, f"(NN {thing.shape})"])
        determiner = article(thing.shape, words_of(rest))
        if rng.random() < 0.25:
            determiner = "one" if thing.radius < SMALL else "this" if thing.y > SIDE / 2 else "that"
        return f"(NP={self.things.index(thing) + 1} (DT {determiner}) {rest})"

    def _modified(self, thing: Thing) -> str:
        """A noun phrase, perhaps with a prepositional phrase, a participle or a relative clause."""
        phrase, choice = self._noun_phrase(thing), self.rng.random()
        if choice < 0.25:
            return f"(NP {phrase} {self._where(thing)})"
        if choice < 0.33:
            return f"(NP {phrase} {self._action(thing, participle=True)})"
        if choice < 0.43:
            return f"(NP {phrase} (SBAR (WDT which) {self._action(thing)}))"
        return phrase

    def _predicate(self, thing: Thing) -> str:
        choice = self.rng.random()
        if choice < 0.3:
            return f"(VP (VBZ is) {self._action(thing, participle=True)})"
        if choice < 0.4:
            return f"(VP (VBZ is) {self._where(thing)})"
        if choice < 0.48:
            return f"(VP (VBZ looks) {_colour(thing)})"
        return self._action(thing)

    def _action(self, thing: Thing, participle: bool = False) -> str:
        verb = f"({'VBG' if participle else 'VBZ'} {VERBS[thing.shape][participle]})"
        if self.rng.random() < 0.15:
            verb += f" (ADVP (RB rather) (RB {self.rng.choice(_ADVERBS)}))"
        return f"(VP {verb} {self._where(thing)})"

    def _where(self, thing: Thing) -> str:
        options = [(word, other) for other in self.unused for word in _relations(thing, other)]
        if not options or self.rng.random() < 0.2:
            return _place(thing)
        word, other = self.rng.choice(options)
        self.unused.remove(other)
        return f"(PP (IN {word}) {self._noun_phrase(other)})"


def _size(thing: Thing) -> str:
    word = "(JJ small)" if thing.radius < SMALL else "(JJ large)"
    return word if SMALL - 2 <= thing.radius <= LARGE + 2 else f"(ADJP (RB very) {word})"


def _colour(thing: Thing) -> str:
    return f"(ADJP (JJ dark) (JJ {thing.colour}))" if thing.dark else f"(JJ {thing.colour})"


def _place(thing: Thing) -> str:
    dx, dy = thing.x / SIDE - 0.5, thing.y / SIDE - 0.5
    if max(abs(dx), abs(dy)) < 0.17:
        return _PLACE.format("in", "middle")
    if min(abs(dx), abs(dy)) > 0.25:
        return _PLACE.format("in", "corner")
    if abs(dx) > abs(dy):
        return _PLACE.format("on", "left" if dx < 0 else "right")
    return _PLACE.format("at", "top" if dy < 0 else "bottom")
