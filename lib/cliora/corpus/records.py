"""What every caption file comes down to: an image, a text, and perhaps a split."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from cliora.corpus.text import UNSPACED, tokenise
from cliora.corpus.types import Caption
from cliora.errors import InputError

# The names that a column or a key may have, likeliest first.
_NAMES = {
    "caption": ("caption", "captions", "captiontext", "comment", "sentence", "sentences", "description", "text", "raw"),
    "image": (
        *("filename", "imagename", "imagefile", "imagefilename", "imagepath", "image", "img", "file"),
        *("photo", "picture", "filepath", "path", "imageid", "imgid", "photoid"),
    ),
    "split": ("split",),
}
SPLIT_NAMES = {"train": "train", "training": "train", "restval": "train", "test": "test", "testing": "test"}
SPLIT_NAMES |= dict.fromkeys(("val", "dev", "valid", "validation"), "val")
# One empty cell turns a data frame's column of ids into floats, and is itself written as NaN.
_DISGUISED_ID = re.compile(r"^(?:(\d+)\.0|nan|#?n/a)$", re.IGNORECASE)


class Record(NamedTuple):
    caption: Caption  # punctuation kept; it may have no words, or too many
    split: str | None = None


def find_fields(names: Sequence[str]) -> dict[str, int]:
    """Which of `names` is the ``caption``, the ``image`` and the ``split``. Case and spacing do not matter."""
    plain = [re.sub(r"[\W_]", "", name).lower() for name in names]
    found = {field: [plain.index(name) for name in known if name in plain] for field, known in _NAMES.items()}
    return {field: indices[0] for field, indices in found.items() if indices}


def make_records(place: str, texts: object, image: object = None, split: object = None) -> list[Record]:
    """The records of a field that holds a caption, a list of captions, or one caption as a list of words."""
    found: list = texts if isinstance(texts, list) else [texts]
    if len(found) > 1 and all(isinstance(t, str) and len(t.split()) == 1 and not UNSPACED.search(t) for t in found):
        found = [" ".join(found)]
    # pandas writes an empty cell as NaN, which differs from itself.
    return [make_record(place, "" if text is None or text != text else text, image, split) for text in found or [""]]


def make_record(place: str, text: object, image: object = None, split: object = None) -> Record:
    """Check and tokenise one caption. `image` is None if the file has no images, and empty if this row has none."""
    if not isinstance(text, str):
        raise InputError(f"{place}: the caption must be text, not {text!r:.60}")
    if isinstance(image, bool) or not isinstance(image, str | int | float | None):
        raise InputError(f"{place}: the image must be a name or a number, not {image!r:.60}")
    name = None if image is None else _DISGUISED_ID.sub(r"\1", str(image).strip())
    if name and re.fullmatch(r"\d[.,]\d+E\+\d+", name):
        raise InputError(f"{place}: a spreadsheet has rounded the image id to {name}; format the column as text")
    named = None if split is None else str(split).strip().lower()
    if named is not None and named not in SPLIT_NAMES and (named or text):
        raise InputError(f"{place}: the split must be train, val or test, not {split!r}")
    return Record(Caption(tokenise(text), name, place=place), SPLIT_NAMES.get(named or ""))
