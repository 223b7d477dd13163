"""Image files: finding the one that a caption names, and reading it."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from cliora.errors import InputError
from cliora.storage import fingerprint, require

if TYPE_CHECKING:  # imported when a file is opened, so that commands start quickly
    from PIL import Image

MAX_PIXELS = 120_000_000  # above a 108-megapixel phone camera's
SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".heic", ".heif")
_ORIENTATION = 0x0112  # EXIF's tag
ADDRESS = re.compile(r"https?://\S+", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Picture:
    """An image file. All its boxes are in a frame of `size`, even if the file has been resized since."""

    path: Path
    size: tuple[int, int] | None = None  # (width, height); None means the file's own, once upright
    vector: tuple[Path, int] | None = None  # the array and the row of its global feature, if the corpus has one

    def check(self) -> None:
        """Refuse a file that is missing, no image, truncated or too large. A whole JPEG or PNG is not decoded."""
        with self._opened() as image, self.path.open("rb") as file:
            file.seek(-2, 2)
            if image.format == "PNG":
                image.verify()
            elif image.format != "JPEG" or file.read() != b"\xff\xd9":  # the marker that ends a JPEG
                image.draft(None, (64, 64))
                image.load()

    def problem(self) -> str | None:
        """Why `check` would refuse the file, if it would."""
        try:
            self.check()
        except InputError as error:
            return str(error)
        return None

    def stored_size(self) -> tuple[int, int]:
        """The file's own (width, height), once upright, from its header."""
        with self._opened() as image:
            sideways = image.format != "TIFF" and image.getexif().get(_ORIENTATION) in (5, 6, 7, 8)
            return (image.height, image.width) if sideways else image.size  # Pillow turns a TIFF's size itself

    def open(self) -> "Image.Image":
        """The file's pixels: upright, RGB, with any transparency over white."""
        from PIL import ImageOps

        with self._opened() as image:
            ImageOps.exif_transpose(image, in_place=True)
            return _rgb(image)

    @contextmanager
    def _opened(self) -> Iterator["Image.Image"]:
        from PIL import Image

        theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
        try:
            with require(self.path).open("rb") as file:
                if not (start := file.read(12)):
                    raise OSError("the file is empty")
            if start[4:8] == b"ftyp":  # HEIC, which phones also save under .jpg
                import pillow_heif

                pillow_heif.register_heif_opener()
            with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
                image = Image.open(self.path)
            with image:
                yield image
        except InputError:
            raise
        except (Image.DecompressionBombWarning, Image.DecompressionBombError) as error:
            raise InputError(f"{self.path}: the image has over {MAX_PIXELS:,} pixels, the limit") from error
        except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:  # each decoder has its own
            raise InputError(f"{self.path}: cannot be read as an image ({str(error).strip()})") from error
        finally:
            Image.MAX_IMAGE_PIXELS = theirs


def upright(image: "Image.Image") -> "Image.Image":
    """A copy that is turned as its EXIF says, in RGB, with any transparency over white."""
    from PIL import ImageOps

    return _rgb(ImageOps.exif_transpose(image))


def _rgb(image: "Image.Image") -> "Image.Image":
    import numpy as np
    from PIL import Image

    if image.mode[0] in "IF":  # more than 8 bits, which Pillow would clip, not scale
        values = np.nan_to_num(np.array(image, np.float32), copy=False, posinf=0, neginf=0)
        low, high = min(values.min(), 0), values.max()
        whites = (1, 255) if image.mode == "F" else (255, 65535) if image.mode == "I" else (65535,)
        white = next((white for white in whites if high <= white), high)
        image = Image.fromarray(((values - low) * (255 / (white - low))).round().astype(np.uint8))
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")


def image_key(name: str) -> str:
    """What the spellings of one image share: ``42``, ``0042.JPG`` and ``val/COCO_val2014_000000000042.jpg``."""
    path = PurePosixPath(unicodedata.normalize("NFKC", name).replace("\\", "/").lower())
    stem = path.stem if path.suffix in SUFFIXES else path.name
    number = re.fullmatch(r"(?:coco_[a-z]+\d+_)?0*(\d+)", stem)
    return number[1] if number else stem


class PictureFinder:
    """Finds a name's file: at that path from `folder`, or else by name, in `folder` or two levels below it.

    A name that matches no file keeps a path that does not exist. So does an address, which is never fetched.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @cached_property
    def _files(self) -> dict[str, list[Path]]:
        files = defaultdict(list)
        for path in files_within(self._folder):
            if path.suffix.lower() in SUFFIXES:
                files[image_key(path.name)].append(path)
        return files

    def __call__(self, name: str) -> Picture:
        if ADDRESS.match(name):  # its last part, such as image.jpg, need not tell it from another
            return Picture(self._folder / fingerprint(name))
        wanted = self._folder / name.replace("\\", "/")
        if _is_file(wanted):
            return Picture(wanted)
        found = self._files.get(image_key(name), [])
        if wanted.suffix.lower() in SUFFIXES:  # a full file name must match in full
            found = [path for path in found if _folded(path.name) == _folded(wanted.name)]
        if wanted.parent != self._folder and wanted.parent.is_dir():  # test/0.png is never train/0.png
            found = [path for path in found if wanted.parent in path.parents]
        if len(found) > 1:
            found = [path for path in found if _folded(path.parent.name) == _folded(wanted.parent.name)] or found
        if len(found) > 1:
            raise InputError(f"image {name!r} could be {found[0]} or {found[1]}; give its path from {self._folder}")
        return Picture(found[0] if found else wanted)


def find_pictures(names: Iterable[str], folder: Path) -> dict[str, Picture]:
    finder = PictureFinder(folder)
    return {name: finder(name) for name in names}


def files_within(folder: Path) -> list[Path]:
    """What is in `folder` and two levels below it."""
    return [path for pattern in ("*", "*/*", "*/*/*") for path in sorted(folder.glob(pattern))]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError as error:
        raise InputError(f"{str(path)[:200]}: cannot be an image's name ({error.strerror})") from error
