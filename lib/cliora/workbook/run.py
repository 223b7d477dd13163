"""One model of one seed: what it depends on, and how it is trained and scored."""

import json
import platform
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from cliora import __version__
from cliora.corpus.json_captions import parse_json
from cliora.errors import InputError, unknown_name
from cliora.evaluation import evaluate, protocol
from cliora.models import Checkpoint, Cliora, Model, load_checkpoint, save_checkpoint
from cliora.models.base import defined_models
from cliora.storage import fingerprint, remove_leftovers, write_text
from cliora.structure import Parse
from cliora.training import Examples, predict, train
from cliora.training.distributed import rank, world_size
from cliora.workbook.artefacts import code_fingerprint, ensure, training_fingerprint
from cliora.workbook.configure import configure
from cliora.workbook.inputs import Inputs
from cliora.workbook.systems import RECIPES

_MONITORED = ("corpus_f1", "grounding_accuracy")


def environment(device: torch.device) -> dict[str, Any]:
    """The machine and the versions, for a run's record."""
    machine = {"device": device.type, "threads": torch.get_num_threads(), "processes": world_size()}
    return machine | {"cliora": __version__, "torch": torch.__version__, "python": platform.python_version()}


class Run:
    """A run's folder is named after everything that its weights depend on."""

    def __init__(self, inputs: Inputs, name: str, seed: int) -> None:
        if name not in RECIPES:
            raise unknown_name("system or ablation", name, RECIPES)
        self.inputs, self.name, self.seed, self.recipe = inputs, name, seed, RECIPES[name]
        # The run that trains this one's weights: itself, unless it only decodes another's differently.
        self.owner: Run = Run(inputs, self.recipe.weights_of, seed) if self.recipe.weights_of else self
        self.parent = Run(inputs, self.recipe.parent, seed) if self.recipe.parent else None
        self.config, self.schedule = configure(inputs, self.owner.recipe, seed)

    @cached_property
    def dependencies(self) -> dict[str, Any]:
        inputs, recipe = self.inputs, self.recipe
        reads_vectors = hasattr(self.config, "word_dim") and not recipe.random_words
        given = {"encoder": inputs.encoder_key} if recipe.reads_encoder else {}
        given |= {"reference_phrases": inputs.corpus_key} if recipe.system == "maf" else {}
        return given | {
            "model": asdict(self.config),
            "schedule": asdict(self.schedule),
            "shuffled_images": recipe.shuffled,
            "captions": inputs.text_key,
            "word_vectors": inputs.words_key if reads_vectors else fingerprint(inputs.vocabulary.words),
            "regions": inputs.regions.path.stem if recipe.uses_regions else None,
            "warm_start": self.parent and self.parent.model_path.parent.name,
            "code": training_fingerprint(recipe.kind),
        }

    @property
    def model_path(self) -> Path:
        folder = f"{self.owner.name}-seed{self.seed}-{fingerprint(self.owner.dependencies)}"
        return self.inputs.settings.artefact_folder / folder / "model.safetensors"

    def examples(self, split: str) -> Examples:
        recipe = self.recipe
        options = {"encoded": recipe.reads_encoder, "phrases": recipe.system == "maf" and split != "test"}
        examples = self.inputs.examples(split, regions=recipe.uses_regions, **options)
        if not (self.recipe.shuffled and examples.images):
            return examples
        if split != "train" and len(set(examples.images)) == 1:  # with none to swap with, it borrows one
            borrowed = self.inputs.captions("train")[0].image or ""
            return examples.with_images([borrowed] * len(examples))
        return examples.with_shuffled_images(self.seed)

    def place(self, model: Model) -> Model:
        """`model`, on the device and the kernels that the settings ask for."""
        if isinstance(model, Cliora):
            model.chart.backend = self.inputs.settings.backend
        return model.to(self.inputs.device)

    def load(self) -> Checkpoint:
        """The trained model, on the CPU, decoding as the recipe says."""
        model = (checkpoint := load_checkpoint(self.model_path)).model
        if self.recipe.decoding:
            model.config = replace(model.config, formulation=replace(model.config.formulation, **self.recipe.decoding))
        return checkpoint

    def parse(self, split: str, model: Model | None = None) -> list[Parse]:
        examples = self.examples(split)
        if self.recipe.kind.startswith("maf") and examples.regions is None:
            raise InputError(f"the {split} split has no regions, so {self.name} cannot ground it")
        parses = predict(model or self.place(self.load().model), examples)
        # Boxes in the wrong photograph mean nothing.
        return [Parse(parse.spans) for parse in parses] if self.recipe.shuffled else parses

    def train(self) -> None:
        """Train, or resume, and write the model. The caller holds the claim, and has trained the parent."""
        inputs = self.inputs
        torch.manual_seed(self.seed)
        vectors = inputs.word_vectors if hasattr(self.config, "word_dim") and not self.recipe.random_words else None
        model = next(m for m in defined_models() if m.kind == self.recipe.kind).build(
            self.config, vectors, inputs.vocabulary.words
        )
        if self.parent and isinstance(model, Cliora):
            model.warm_start(self.parent.load().model)

        def monitor(model: Model) -> dict[str, float]:
            scores = evaluate(inputs.captions("val"), self.parse("val", model))
            return {f"val_{metric}": scores[metric] for metric in _MONITORED if metric in scores}

        state = self.model_path.with_name("state.safetensors")
        if rank() == 0:
            remove_leftovers(state)
        history = []
        if not self.recipe.untrained:
            history = train(
                self.place(model),
                self.examples("train"),
                self.examples("val"),
                self.schedule,
                state=state,
                monitor=monitor,
                name=f"{self.name}, seed {self.seed}",
                cuda_graphs=inputs.settings.cuda_graphs and isinstance(model, Cliora),
            )
        if rank() == 0:
            record = self.dependencies | {
                "protocol": protocol(inputs.settings.keep_punctuation),
                "region_count": inputs.settings.region_count,
                "text_encoder": inputs.settings.text_encoder if self.recipe.reads_encoder else None,
                "environment": environment(inputs.device),
                "history": history,
            }
            extractor = inputs.regions.extractor if self.recipe.uses_regions else None
            save_checkpoint(Checkpoint(model, inputs.vocabulary.words, extractor, record), self.model_path)

    def scores(self) -> dict[str, dict[str, float]]:
        """The trained model's metrics, by held-out split."""
        return {split: found["scores"] for split, found in self._scored.items()}

    def trees(self, split: str) -> list[Parse]:
        """The trained model's trees of a held-out split, without boxes."""
        return [Parse(tuple(map(tuple, spans))) for spans in self._scored[split]["trees"]]

    @cached_property
    def _scored(self) -> dict[str, Any]:
        inputs = self.inputs

        def make(path: Path) -> None:
            model, found = self.place(self.load().model), {}
            for split in inputs.held_out:
                captions = inputs.captions(split)
                if self.recipe.kind.startswith("maf") and not any(caption.phrases for caption in captions):
                    continue
                parses = self.parse(split, model)
                found[split] = {"scores": evaluate(captions, parses), "trees": [parse.spans for parse in parses]}
            write_text(path, json.dumps(found, separators=(",", ":")))

        code = code_fingerprint("evaluation/metrics.py", "boxes.py", "structure.py")
        key = fingerprint(inputs.corpus_key, self.recipe.decoding, code)
        path = ensure(self.model_path.with_name(f"parses-{key}.json"), make)
        return parse_json(path.read_text(), path)
