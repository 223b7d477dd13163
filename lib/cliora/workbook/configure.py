"""From a recipe and the settings to a model's configuration and its schedule."""

from dataclasses import replace
from typing import Any

from cliora.models import FORMULATIONS, MafConfig, ModelConfig, PcfgConfig, VgnslConfig
from cliora.training import Schedule
from cliora.workbook.inputs import Inputs
from cliora.workbook.settings import BOX_CHOICES, TREE_CHOICES, Settings
from cliora.workbook.sizes import SIZES
from cliora.workbook.systems import Recipe


def configure(inputs: Inputs, recipe: Recipe, seed: int) -> tuple[Any, Schedule]:
    settings = inputs.settings
    given: dict[str, Any] = recipe.switches | {
        "vocabulary_size": len(inputs.vocabulary),
        "feature_dim": inputs.regions.feature_dim if recipe.uses_regions else 0,
    }
    if recipe.kind in ("cliora", "maf", "maf_star"):
        vectors = None if recipe.random_words else inputs.word_vectors
        given |= {"word_dim": settings.dim if vectors is None else vectors.shape[1], "train_words": vectors is None}
    if recipe.kind == "cliora":
        choices = (*TREE_CHOICES, *(BOX_CHOICES if recipe.uses_regions else ()))
        own = replace(FORMULATIONS[settings.formulation], **{key: getattr(settings, key) for key in choices})
        config = ModelConfig(dim=settings.dim, formulation=recipe.formulation or own, **given)
        name = "cliora_rate" if recipe.parent else "diora_rate"
        rate = getattr(settings, name)
        if settings.preset == "laptop" and rate == Settings.model_fields[name].default:
            rate = recipe.laptop_rates.get(name, rate)
        return config, Schedule(
            epochs=settings.cliora_epochs if recipe.parent else settings.diora_epochs,
            rate=rate,
            batch_size=settings.batch_size,
            max_length=settings.max_length,
            negatives=settings.negatives,
            seed=seed,
            bf16=settings.bf16,
            averaging=config.formulation.averaging,
        )

    built_in = settings.data is None and settings.preset == "laptop"
    sizes, timing = SIZES["scenes" if built_in else settings.preset][recipe.kind]
    given = sizes | given | {"vocabulary_size": min(len(inputs.vocabulary), sizes.get("vocabulary_size", 1 << 62))}
    if recipe.reads_encoder:
        sentences = inputs.examples("val", encoded=True).sentences
        given["encoder_dim"] = 0 if sentences is None else sentences.shape[1]
    timing = timing | {"epochs": settings.comparison_epochs or timing["epochs"]}
    schedule = Schedule(max_length=settings.max_length, negatives=0, seed=seed, **timing)
    return {"pcfg": PcfgConfig, "vgnsl": VgnslConfig}.get(recipe.kind, MafConfig)(**given), schedule
