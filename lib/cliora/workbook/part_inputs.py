"""The objects that VLGrammar is trained and scored on."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch

from cliora.corpus import Vocabulary
from cliora.errors import unknown_name
from cliora.storage import file_fingerprint, fingerprint
from cliora.systems.presets import OBJECTS, ObjectSizes
from cliora.training.distributed import pick_device
from cliora.vlgrammar.batches import Objects
from cliora.vlgrammar.objects import write_objects
from cliora.vlgrammar.partit import CLASSES, PartObject, read_partit
from cliora.workbook.artefacts import ensure_folder
from cliora.workbook.code import code_fingerprint
from cliora.workbook.settings import Settings


@dataclass(frozen=True)
class TrainingSet:
    """The objects of one category or of several, as a model may see them."""

    name: str
    training: list[PartObject]
    validation: list[PartObject]
    clusters: int
    sizes: ObjectSizes

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.build(thing.words for thing in self.training)

    def serve(self, things: list[PartObject]) -> Objects:
        """Word ids and pixels."""
        tokens = [self.vocabulary.encode(thing.words.tokens) for thing in things]
        return Objects(tokens, [torch.from_numpy(thing.pixels(self.sizes.side)) for thing in things])

    @cached_property
    def served(self) -> tuple[Objects, Objects]:
        return self.serve(self.training), self.serve(self.validation)

    @cached_property
    def pixels(self) -> list[torch.Tensor]:
        return [torch.cat(list(objects.parts)) for objects in self.served]

    @cached_property
    def key(self) -> str:
        pixels = [fingerprint(own.numpy().tobytes().hex()) for split in self.served for own in split.parts]
        return fingerprint([split.tokens for split in self.served], self.vocabulary.words, pixels)


class PartInputs:
    """Reads and checks the objects, which are generated unless the parameter `parts` names a folder."""

    topic = "parts"

    def __init__(self, settings: Settings) -> None:
        self.settings, self.device, self._sizes = settings, pick_device(settings.device), OBJECTS[settings.preset]
        self.objects: dict[str, dict[str, list[PartObject]]] = {}  # by category and split
        self.skipped: list[str] = []
        self._sets: dict[tuple[str, ...], TrainingSet] = {}
        self._keys: dict[str, str] = {}
        for category in dict.fromkeys((*settings.categories, *settings.trained_on)):
            self.objects[category], left_out = read_partit(settings.parts or self._generated(category), category)
            self.skipped += left_out

    def under(self, settings: Any) -> Self:
        return self

    @property
    def study(self) -> dict[str, str]:
        """What a results folder holds one of."""
        source = Path(self.settings.parts).expanduser().resolve().name if self.settings.parts else "generated/"
        return {"objects": source, "preset": self.settings.preset}

    def training_set(self, categories: tuple[str, ...]) -> TrainingSet:
        for category in set(categories) - self.objects.keys():
            raise unknown_name("category", category, self.objects)
        if categories not in self._sets:
            splits = ([thing for own in categories for thing in self.objects[own][split]] for split in ("train", "val"))
            clusters = len({name for own in categories for name in CLASSES[own]})
            self._sets[categories] = TrainingSet(
                "+".join(categories), next(splits), next(splits), clusters, self._sizes
            )
        return self._sets[categories]

    def key_of(self, category: str) -> str:
        """Names all of a category, references included."""
        if category not in self._keys:
            things = [thing for split in self.objects[category].values() for thing in split]
            sides = [(side.tokens, side.tree) for thing in things for side in (thing.words, thing.parts)]
            files = [file_fingerprint(picture.path) for thing in things for picture in thing.pictures]
            self._keys[category] = fingerprint(sides, files)
        return self._keys[category]

    def source_names(self, run: Any) -> list[str]:
        return [f"objects {name}" for name in dict.fromkeys((run.corpus_name, *run.data.name.split("+")))]

    def source(self, name: str) -> str | None:
        """Today's fingerprint of one of `source_names`."""
        what, _, category = name.partition(" ")
        return self.key_of(category) if what == "objects" and category in self.objects else None

    def _generated(self, category: str) -> Path:
        key = fingerprint(self._sizes.objects, code_fingerprint(write_objects))
        folder = self.settings.artefact_folder / f"objects-{key}" / category
        return ensure_folder(folder, lambda partial: write_objects(partial, category, *self._sizes.objects))
