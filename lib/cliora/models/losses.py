"""The paper's losses as functions of scores, for other models and other losses to build on."""

from cliora.models.cliora import best_region_scores, hinge, image_cross_entropy, span_loss, span_scores

__all__ = ["best_region_scores", "hinge", "image_cross_entropy", "span_loss", "span_scores"]
