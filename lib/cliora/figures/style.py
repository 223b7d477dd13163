"""One look for every figure, and saving it."""

import io
from pathlib import Path

import seaborn as sns
from matplotlib.figure import Figure

from cliora.storage import atomic

PALETTE = sns.color_palette("colorblind").as_hex()
GREY, INK, WRONG = "#9a9a9a", "#262626", "#c0262d"


def use_style() -> None:
    """Set matplotlib up for print: small type, colours that colour-blind readers tell apart, embedded fonts."""
    settings = {
        "figure.dpi": 100,
        "figure.constrained_layout.use": True,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "pdf.fonttype": 42,
        "text.parse_math": False,  # a caption's "$5" is text
    }
    sns.set_theme("paper", "ticks", PALETTE, font="DejaVu Sans", rc=settings)


def save_figure(figure: Figure, folder: str | Path, name: str) -> None:
    """Write ``<name>.pdf`` and ``<name>.png``."""
    for kind, metadata in (("pdf", {"CreationDate": None}), ("png", {})):
        with atomic(Path(folder) / f"{name}.{kind}") as temporary:
            figure.savefig(temporary, format=kind, dpi=200, bbox_inches="tight", metadata=metadata)


def png_of(figure: Figure) -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=110, bbox_inches="tight")
    return png.getvalue()
