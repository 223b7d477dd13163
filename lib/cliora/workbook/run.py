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
from cliora.errors import unknown_name
from cliora.evaluation import evaluate, protocol
from cliora.models import FORMULATIONS, Checkpoint, Cliora, ModelConfig, load_checkpoint, save_checkpoint
from cliora.storage import fingerprint, remove_leftovers, write_text
from cliora.structure import Parse
from cliora.training import Examples, Schedule, predict, train
from cliora.training.distributed import rank, world_size
from cliora.workbook.artefacts import code_fingerprint, ensure
from cliora.workbook.inputs import Inputs
from cliora.workbook.settings import CHOICES
from cliora.workbook.systems import RECIPES

_TRAINING_CODE = ("chart/*.py", "models/*.py", "training/*.py")
_MONITORED = ("corpus_f1", "grounding_accuracy")


class Run:
    """A run's folder is named after everything that its weights depend on."""

    def __init__(self, inputs: Inputs, name: str, seed: int) -> None:
        if name not in RECIPES:
            raise unknown_name("system or ablation", name, RECIPES)
        self.inputs, self.name, self.seed, self.recipe = inputs, name, seed, RECIPES[name]
        self.parent = None if name == "diora" else Run(inputs, "diora", seed)
        self.uses_regions = self.recipe.system == "cliora"
        settings, vectors = inputs.settings, inputs.word_vectors
        choices = {key: getattr(settings, key) for key in CHOICES if self.uses_regions or key != "region_prior"}
        self.config = ModelConfig(
            vocabulary_size=len(inputs.vocabulary),
            word_dim=settings.dim if vectors is None else vectors.shape[1],
            dim=settings.dim,
            formulation=replace(FORMULATIONS[settings.formulation], **choices),
            train_words=vectors is None,
            feature_dim=inputs.regions.feature_dim if self.uses_regions else 0,
            **self.recipe.switches,
        )
        self.schedule = Schedule(
            epochs=settings.cliora_epochs if self.parent else settings.diora_epochs,
            rate=settings.cliora_rate if self.parent else settings.diora_rate,
            batch_size=settings.batch_size,
            max_length=settings.max_length,
            negatives=settings.negatives,
            seed=seed,
            bf16=settings.bf16,
        )

    @cached_property
    def dependencies(self) -> dict[str, Any]:
        return {
            "model": asdict(self.config),
            "schedule": asdict(self.schedule),
            "shuffled_images": self.recipe.shuffled,
            "captions": self.inputs.text_key,
            "word_vectors": self.inputs.words_key,
            "regions": self.inputs.regions.path.stem if self.uses_regions else None,
            "warm_start": self.parent and self.parent.model_path.parent.name,
            "code": code_fingerprint(*_TRAINING_CODE),
        }

    @property
    def model_path(self) -> Path:
        folder = f"{self.name}-seed{self.seed}-{fingerprint(self.dependencies)}"
        return self.inputs.settings.artefact_folder / folder / "model.safetensors"

    def examples(self, split: str) -> Examples:
        examples = self.inputs.examples(split, regions=self.uses_regions)
        if not (self.recipe.shuffled and examples.images):
            return examples
        if split != "train" and len(set(examples.images)) == 1:  # with none to swap with, it borrows one
            borrowed = self.inputs.captions("train")[0].image or ""
            return Examples(examples.tokens, [borrowed] * len(examples), examples.regions)
        return examples.with_shuffled_images(self.seed)

    def place(self, model: Cliora) -> Cliora:
        """`model`, on the device and the kernels that the settings ask for."""
        model.chart.backend = self.inputs.settings.backend
        return model.to(self.inputs.device)

    def parse(self, model: Cliora, split: str) -> list[Parse]:
        parses = predict(model, self.examples(split))
        # Boxes in the wrong photograph mean nothing.
        return [Parse(parse.spans) for parse in parses] if self.recipe.shuffled else parses

    def train(self) -> None:
        """Train, or resume, and write the model. The caller holds the claim, and has trained the parent."""
        inputs = self.inputs
        torch.manual_seed(self.seed)
        model = Cliora(self.config, inputs.word_vectors)
        if self.parent:
            model.warm_start(load_checkpoint(self.parent.model_path).model)

        def monitor(model: Cliora) -> dict[str, float]:
            scores = evaluate(inputs.captions("val"), self.parse(model, "val"))
            return {f"val_{metric}": scores[metric] for metric in _MONITORED if metric in scores}

        state = self.model_path.with_name("state.safetensors")
        if rank() == 0:
            remove_leftovers(state)
        history = train(
            self.place(model),
            self.examples("train"),
            self.examples("val"),
            self.schedule,
            state=state,
            monitor=monitor,
            name=f"{self.name}, seed {self.seed}",
            cuda_graphs=inputs.settings.cuda_graphs,
        )
        if rank() == 0:
            machine = {
                "device": inputs.device.type,
                "threads": torch.get_num_threads(),
                "processes": world_size(),
            }
            versions = {
                "cliora": __version__,
                "torch": torch.__version__,
                "python": platform.python_version(),
            }
            record = self.dependencies | {
                "protocol": protocol(inputs.settings.keep_punctuation),
                "region_count": inputs.settings.region_count,
                "environment": machine | versions,
                "history": history,
            }
            extractor = inputs.regions.extractor if self.uses_regions else None
            save_checkpoint(Checkpoint(model, inputs.vocabulary.words, extractor, record), self.model_path)

    def scores(self) -> dict[str, dict[str, float]]:
        """The trained model's metrics, by held-out split."""
        inputs = self.inputs

        def make(path: Path) -> None:
            model = self.place(load_checkpoint(self.model_path).model)
            scores = {split: evaluate(inputs.captions(split), self.parse(model, split)) for split in inputs.held_out}
            write_text(path, json.dumps(scores))

        key = fingerprint(inputs.corpus_key, code_fingerprint("evaluation/metrics.py", "boxes.py"))
        path = ensure(self.model_path.with_name(f"scores-{key}.json"), make)
        return parse_json(path.read_text(), path)
