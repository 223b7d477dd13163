"""A sentence about a generated object, as a binary tree of nested pairs of words."""

from collections import Counter
from functools import reduce
from random import Random

from cliora.vlgrammar.furniture import Part, Tree

_NOUNS = {
    "chair_head": ("headrest", "head"),
    "back_surface": ("back", "backrest"),
    "back_frame_vertical_bar": ("back post", "spindle"),
    "back_frame_horizontal_bar": ("back rail", "slat"),
    "chair_seat": ("seat",),
    "chair_arm": ("bent arm", "armrest"),
    "arm_sofa_style": ("sofa arm", "padded arm"),
    "arm_near_vertical_bar": ("arm post",),
    "arm_horizontal_bar": ("arm rail",),
    "central_support": ("central support", "column"),
    "leg_bar": ("leg bar", "stretcher"),
    "pedestal": ("pedestal", "base"),
    "tabletop": ("tabletop", "top"),
    "cabinet_door": ("cabinet", "door"),
    "bed_sleep_area": ("mattress", "sleeping area"),
    "bed_frame_horizontal_surface": ("frame", "platform"),
    "bed_side_surface_panel": ("side panel", "side board"),
    "bed_post": ("bed post", "post"),
    "surface_base": ("solid base", "plinth"),
    "bag_body": ("body", "pouch"),
    "shoulder_strap": ("shoulder strap", "strap"),
}
# How a part may be said to relate to the one mentioned before it.
_LINKS = {
    ("leg", "leg_bar"): ("connected by", "joined by", "with"),
    ("leg", "shelf"): ("holding", "with"),
    ("central_support", "pedestal"): ("on", "resting on"),
    ("chair_head", "back_surface"): ("above", "on"),
    ("back_frame_vertical_bar", "back_frame_horizontal_bar"): ("crossed by", "with"),
    ("arm_near_vertical_bar", "arm_horizontal_bar"): ("under", "holding"),
    ("tabletop", "drawer"): ("above", "with"),
    ("bed_sleep_area", "bed_frame_horizontal_surface"): ("on", "resting on"),
    ("bag_body", "handle"): ("with",),
}
_NUMBERS = ("a", "two", "three", "four")
_MOST_MENTIONS = 4  # people leave parts out too


def _words(*items: Tree) -> Tree:
    """The items, and the words of each string among them, joined from the right."""
    parts = [part for item in items for part in (item.split() if isinstance(item, str) else [item])]
    return reduce(lambda right, left: (left, right), reversed(parts))


def describe(category: str, parts: list[Part], rng: Random) -> Tree:
    counts, looks = Counter(part.name for part in parts), {part.name: part.looks for part in reversed(parts)}
    chosen = rng.sample(list(counts), min(len(counts), _MOST_MENTIONS))
    names = [name for name in counts if name in chosen]

    def mention(name: str) -> Tree:
        noun, count = rng.choice(_NOUNS.get(name, (name.replace("_", " "),))), counts[name]
        if count > 1:
            noun = {"shelf": "shelves"}.get(noun, noun + ("es" if noun.endswith(("s", "ch")) else "s"))
        noun = f"{looks[name]} {noun}" if rng.random() < 0.6 else noun
        number = rng.choice(("a", "a", "one")) if count == 1 else _NUMBERS[count - 1]
        return _words("an" if number == "a" and noun.strip()[0] in "aeiou" else number, noun)

    phrases = []
    while names:
        name = names.pop(0)
        phrases.append(mention(name))
        if names and (name, names[0]) in _LINKS and rng.random() < 0.7:
            phrases[-1] = phrases[-1], _words(rng.choice(_LINKS[name, names[0]]), mention(names.pop(0)))
    if rng.random() < 0.3:
        rng.shuffle(phrases)
    listed = phrases.pop()
    for index, phrase in enumerate(reversed(phrases)):
        listed = phrase, _words("," if index else rng.choice(("and", "and", "plus")), listed)
    thing = f"{rng.choice(('', '', 'simple', 'modern', 'plain'))} {category}"
    subject, verb = _words(rng.choice(("this", "the")), thing), rng.choice(("has", "has", "consists of", "features"))
    modified = _words("a", thing), _words(rng.choice(("with", "that has", "made of")), listed)
    return rng.choices(((subject, _words(verb, listed)), _words("this is", modified), modified), (5, 3, 2))[0]
