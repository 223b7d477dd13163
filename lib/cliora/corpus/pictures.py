"""Image files: finding the one that a caption names, and reading it."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from PIL import Image, ImageOps

from cliora.errors import InputError
from cliora.storage import require

MAX_PIXELS = 250_000_000  # above the largest phone camera's
SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif")


@dataclass(frozen=True, slots=True)
class Picture:
    """An image file. All its boxes are in a frame of `size`, even if the file has been resized since."""

    path: Path
    size: tuple[int, int] | None = None  # (width, height); None means the file's own, once upright
    vector: tuple[Path, int] | None = None  # the array and the row of its global feature, if the corpus has one

    def check(self) -> None:
        """Refuse a file that is missing, no image or too large, from its header alone."""
        with self._opened():
            pass

    def open(self) -> Image.Image:
        """The file's pixels: upright, RGB, with any transparency over white."""
        with self._opened() as file:
            return upright(file)

    @contextmanager
    def _opened(self) -> Iterator[Image.Image]:
        theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
        try:
            with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
                file = Image.open(require(self.path))
            with file:
                yield file
        except (Image.DecompressionBombWarning, Image.DecompressionBombError) as error:
            raise InputError(f"{self.path}: the image has over {MAX_PIXELS:,} pixels, the limit") from error
        except (OSError, SyntaxError) as error:
            raise InputError(f"{self.path}: cannot be read as an image ({error})") from error
        finally:
            Image.MAX_IMAGE_PIXELS = theirs


def upright(image: Image.Image) -> Image.Image:
    """A copy that is turned as its EXIF says, in RGB, with any transparency over white."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # Pillow would clip these, not scale them
        image = image.point(lambda value: value / 257)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def image_key(name: str) -> str:
    """What the spellings of one image share: ``42``, ``0042.JPG`` and ``val/COCO_val2014_000000000042.jpg``."""
    path = PurePosixPath(unicodedata.normalize("NFC", name).replace("\\", "/").lower())
    stem = path.stem if path.suffix in SUFFIXES else path.name
    number = re.fullmatch(r"(?:coco_[a-z]+\d+_)?0*(\d+)", stem)
    return number[1] if number else stem


def find_pictures(names: Iterable[str], folder: Path) -> dict[str, Picture]:
    """Each name's file: at that path from `folder`, or else by name, in `folder` or two levels below it.

    A name that matches no file keeps a path that does not exist.
    """
    pictures = {name: Picture(folder / name.replace("\\", "/")) for name in names}
    unplaced = [name for name, picture in pictures.items() if not _is_file(picture.path)]
    files = defaultdict(list)
    for pattern in ("*", "*/*", "*/*/*") if unplaced else ():
        for path in sorted(folder.glob(pattern)):
            if path.suffix.lower() in SUFFIXES:
                files[image_key(path.name)].append(path)
    for name in unplaced:
        wanted, found = pictures[name].path, files.get(image_key(name), [])
        if wanted.suffix.lower() in SUFFIXES:  # a full file name must match in full
            found = [path for path in found if _folded(path.name) == _folded(wanted.name)]
        if len(found) > 1:
            found = [path for path in found if _folded(path.parent.name) == _folded(wanted.parent.name)] or found
        if len(found) > 1:
            raise InputError(f"image {name!r} could be {found[0]} or {found[1]}; give its path from {folder}")
        if found:
            pictures[name] = Picture(found[0])
    return pictures


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError as error:
        raise InputError(f"{str(path)[:200]}: cannot be an image's name ({error.strerror})") from error
