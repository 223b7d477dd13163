"""One look for every figure, at the size of the page that it will stand on, and saving it."""

import io
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import matplotlib
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, findSystemFonts, fontManager, get_font
from matplotlib.layout_engine import PlaceHolderLayoutEngine
from matplotlib.textpath import text_to_path

from cliora.errors import InputError, unknown_name
from cliora.progress import log
from cliora.storage import own_file

PALETTE = sns.color_palette("colorblind").as_hex()
GREY, INK, WRONG = "#9a9a9a", "#262626", "#c0262d"
SMALLEST, SMALL, NORMAL = 7, 8, 9  # sizes of type, in points
TIMES = "STIXGeneral"  # has the shapes and widths of Times, the venues' font, and comes with matplotlib
PLACED = PlaceHolderLayoutEngine(adjust_compatible=True, colorbar_gridspec=False)  # for axes that are placed by hand
# For the scripts that matplotlib's own fonts lack. TrueType first: it declares every font of a PDF as that, and strict
# viewers notice when it is not.
_OTHER_FONTS = (
    *("WenQuanYi Micro Hei", "WenQuanYi Zen Hei", "Microsoft YaHei", "Malgun Gothic", "Nirmala UI", "Arial Unicode MS"),
    *("FreeSerif", "Noto Serif CJK JP", "Noto Sans CJK JP", "Hiragino Sans GB"),
)


@dataclass(frozen=True)
class Page:
    """The width of the text and of one column, in inches."""

    venue: str
    text: float
    column: float
    captions_above_tables: bool = True


VENUES = {
    "iclr": Page("iclr", 5.5, 5.5),
    "neurips": Page("neurips", 5.5, 5.5),
    "acl": Page("acl", 16 / 2.54, 7.7 / 2.54, captions_above_tables=False),
    "cvpr": Page("cvpr", 6.875, 3.25, captions_above_tables=False),
}
_PER_INCH = {"in": 1, "cm": 2.54, "mm": 25.4, "pt": 72.27}
_NARROWEST, _WIDEST = 3, 12
_page = VENUES["iclr"]


def page_of(venue: str) -> Page:
    """The page of ``iclr``, ``neurips``, ``acl`` or ``cvpr``, or one column of a width such as ``12cm``."""
    name = str(venue).strip().lower()
    if name in VENUES:
        return VENUES[name]
    if name[:1].isalpha():
        raise unknown_name("venue", name, VENUES)
    found = re.fullmatch(r"(\d*\.?\d+) *(in|cm|mm|pt)", name)
    if not found:
        raise InputError(f"venue {venue!r}: expected {', '.join(VENUES)}, or a width with its unit: 5.5in, 14cm, 397pt")
    width = float(found[1]) / _PER_INCH[found[2]]
    if not _NARROWEST <= width <= _WIDEST:
        raise InputError(f"venue {venue!r}: the width must be from {_NARROWEST}in to {_WIDEST}in")
    return Page(name, width, width)


def page() -> Page:
    """The page that `use_style` was last given."""
    return _page


def use_style(venue: str = "iclr") -> None:
    """Set figures and tables up for print, at their final size.

    Args:
        venue: ``iclr``, ``neurips``, ``acl``, ``cvpr``, or a width such as ``12cm``.
    """
    global _page
    _page = page_of(venue)
    settings = {
        "figure.dpi": 140,
        "figure.figsize": (_page.column, min(0.62 * _page.column, 2.4)),
        "figure.constrained_layout.use": True,
        "font.family": [TIMES, *_fallbacks()],
        "mathtext.fontset": "stix",
        "text.parse_math": False,  # a caption's "$5" is text
        "axes.spines.top": False,
        "axes.spines.right": False,
        "lines.markersize": 4,
        "legend.frameon": False,
        "legend.columnspacing": 1.2,
        "legend.handletextpad": 0.5,
        "legend.borderaxespad": 0.2,
        "grid.color": "#e4e4e4",
        "hatch.linewidth": 0.5,
        "pdf.fonttype": 42,  # embedded, and not as Type 3, which submission systems refuse
        "svg.hashsalt": "cliora",
    }
    settings |= dict.fromkeys(("font.size", "axes.titlesize", "axes.labelsize", "figure.labelsize"), NORMAL)
    settings |= dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.fontsize", "legend.title_fontsize"), SMALL)
    settings |= dict.fromkeys(("axes.linewidth", "xtick.major.width", "ytick.major.width", "grid.linewidth"), 0.6)
    settings |= dict.fromkeys(("xtick.major.size", "ytick.major.size", "xtick.major.pad", "ytick.major.pad"), 2.5)
    sns.set_theme("paper", "ticks", PALETTE, rc=settings)


def axes_at(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """New axes, placed in points from the top left corner: for figures whose words set the sizes."""
    across, down = 72 * figure.get_size_inches()
    return figure.add_axes((left / across, 1 - (top + height) / down, width / across, height / down))


def fonts() -> list[str]:
    """The current font, and then those installed that have the scripts which it lacks."""
    return list(dict.fromkeys([*matplotlib.rcParams["font.family"], *_fallbacks()]))


@cache
def _fallbacks() -> tuple[str, ...]:
    listed = {font.fname for font in fontManager.ttflist}  # made once, so it lacks what was installed since
    for file in sorted(set(findSystemFonts()) - listed):
        if re.search(r"wqy-|FreeSerif.*\.ttf|NotoS(erif|ans)CJK.*-Regular", file):
            fontManager.addfont(file)
    # Most have no bold, which matplotlib would complain of at any bold text, in whatever script.
    lacking = set(_OTHER_FONTS) - {font.name for font in fontManager.ttflist if font.weight == 700}
    fontManager.ttflist += [replace(font, weight=700) for font in fontManager.ttflist if font.name in lacking]
    return "DejaVu Sans", *(name for name in _OTHER_FONTS if name in fontManager.get_font_names())


@cache
def characters(*families: str) -> frozenset[str]:
    """Those that any of these fonts has."""
    faces = (get_font(findfont(FontProperties(family=[name]))) for name in families)
    return frozenset(chr(code) for face in faces for code in face.get_charmap())


@cache
def _warn_of_missing_font() -> None:
    warnings.filterwarnings("ignore", r"Glyph \d+ .* missing from")  # matplotlib's, for each
    log.warning(
        "figures show boxes for characters that no installed font has. Install WenQuanYi Micro Hei for Chinese, "
        "Japanese and Korean, or FreeSerif for most other scripts (Debian's fonts-wqy-microhei and "
        "fonts-freefont-ttf), restart Python, and draw them again"
    )


def text_width(text: str, size: float, family: str | None = None) -> float:
    """The points that one line takes, by default in the current font."""
    if not text.isascii() and set(filter(str.isprintable, text)) - characters(TIMES, *_fallbacks()):
        _warn_of_missing_font()
    font = FontProperties(family=[family, *_fallbacks()] if family else fonts(), size=size)
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] if text else 0.0


def save_figure(figure: Figure, folder: str | Path, name: str, formats: Sequence[str] = ("pdf", "png")) -> None:
    """Write ``<name>.pdf`` and ``<name>.png``, or other `formats`, such as ``svg``."""
    caption = str(figure.get_label())  # stays with the file, which has no date, so that redrawing changes nothing
    notes = {"pdf": {"CreationDate": None, "Subject": caption}, "png": {"Description": caption}, "svg": {"Date": None}}
    for kind in formats:
        dots = 200 if kind == "png" else 300
        with own_file(Path(folder) / f"{name}.{kind}") as file:
            figure.savefig(file, format=kind, dpi=dots, bbox_inches="tight", pad_inches=0.01, metadata=notes.get(kind))


def save_text(text: str, folder: str | Path, name: str) -> Path:
    """Write a file that shows results, and so goes stale with them."""
    with own_file(path := Path(folder) / name) as file:
        file.write_bytes(text.encode())
    return path


def png_of(figure: Figure) -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=140, bbox_inches="tight")
    return png.getvalue()
