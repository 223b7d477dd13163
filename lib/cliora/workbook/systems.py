"""The models that the workbook trains, by name."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Recipe:
    """Every recipe but ``diora`` goes on from that seed's DIORA, on CLIORA's schedule."""

    system: str = "cliora"
    switches: dict[str, Any] = field(default_factory=dict)  # of `ModelConfig`
    shuffled: bool = False


ABLATIONS = {
    # Table 4, without the word loss
    "flf": Recipe(switches={"score_fusion": False, "word_loss": False}),
    "slf": Recipe(switches={"feature_fusion": False, "word_loss": False}),
    "flf_slf": Recipe(switches={"word_loss": False}),
    # Table 6: what the two fusions see
    "global": Recipe(switches={"context": "global"}),
    "none": Recipe(switches={"context": "none"}),
    "language": Recipe(switches={"context": "language"}),
    # The controls: the same extra steps without images, and with the wrong images
    "continued": Recipe("diora"),
    "shuffled": Recipe(shuffled=True),
}
RECIPES = {"diora": Recipe("diora"), "cliora": Recipe()} | ABLATIONS
