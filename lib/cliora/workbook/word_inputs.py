"""What the captions become for a model: word ids, and vectors of words and of whole captions."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cliora.corpus import Caption, Vocabulary, word_vectors
from cliora.corpus.papers import open_array
from cliora.corpus.vectors import DEFAULT_MODEL, context_vectors, covering_model, sentence_vectors, source_files
from cliora.errors import InputError
from cliora.evaluation.results import read_config
from cliora.progress import Progress, log
from cliora.storage import atomic, ensure, file_fingerprint, fingerprint
from cliora.systems.starting import start_file, starting_point
from cliora.systems.variants import short_name
from cliora.workbook.code import code_fingerprint
from cliora.workbook.corpus_inputs import CorpusInputs, Sources
from cliora.workbook.fine_tuning import grown_table
from cliora.workbook.settings import Settings

_OWN_VECTORS = ("random", "contexts")
_CAPTIONS_A_CALL = 64  # of a model's `contextual_vectors`
Words = tuple[str, ...]


class WordInputs(CorpusInputs):
    def __init__(self, settings: Settings, shared: dict[Any, Any] | None = None) -> None:
        self._vector_files = [] if settings.word_vectors in _OWN_VECTORS else source_files(settings.word_vectors)
        if settings.text_encoder:
            source_files(settings.text_encoder)
        super().__init__(settings, shared)
        out = settings.out_folder
        among_results = settings.start and start_file(settings.start).resolve().parent == (out / "models").resolve()
        if among_results and read_config(out).get("study", self.study) != self.study:
            raise InputError(
                f"{settings.start}: would be moved, with the results of its own corpus and preset; give another out"
            )

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The words of the model that is fine-tuned, if there is one, keep their ids."""
        own = Vocabulary.build(self.captions("train"), self.settings.vocabulary_size)
        known = starting_point(self.settings.start).words if self.settings.start else ()
        return Vocabulary([*dict.fromkeys([*known, *own.words])])

    @cached_property
    def word_vectors(self) -> torch.Tensor | None:
        """[V, E]; None if they are random, and so drawn with each model."""
        source, words, start = self.word_source, self.vocabulary.words, self.settings.start
        if source == "random" and not start:
            return None
        text = (
            [self.vocabulary.encode(own.tokens) for own in self.captions("train")] if source in _OWN_VECTORS else None
        )
        make = partial(word_vectors, words, source) if text is None else partial(context_vectors, text, len(words))
        key = [words, text, self._vectors_key]
        if start:
            make = partial(grown_table, starting_point(start), words, text or source)
            key += [file_fingerprint(start_file(start)), code_fingerprint(grown_table)]
        return torch.tensor(self._array(f"words-{fingerprint(*key)}", make))

    def sentences(self, captions: list[Caption]) -> np.ndarray:
        """[N, E], from `text_encoder`. It was pretrained on text that runs forwards, so `mirror` is undone for it."""
        words = [caption.tokens[:: -1 if self.settings.mirror else 1] for caption in captions]
        name = f"sentences-{fingerprint(words, self._encoder_key)}"
        return self._array(name, lambda: sentence_vectors(words, self.text_encoder or "", str(self.device)))

    def contextual(self, hook: Callable, captions: list[Caption]) -> list[np.ndarray]:
        """[n, K] for each caption, from a model's `contextual_vectors`, for which `mirror` is undone too.

        The `hook` sees each distinct caption once, whatever the systems, seeds and splits.
        """
        way = -1 if self.settings.mirror else 1
        code = code_fingerprint((hook,))

        def load() -> tuple[np.ndarray, dict[Words, int]]:
            every = (own for split in ("train", *self.held_out) for own in (*self.captions(split), *self.pairs(split)))
            distinct = sorted({caption.tokens[::way] for caption in every}, key=lambda words: (len(words), words))
            path = self.settings.artefact_folder / f"contextual-{fingerprint(distinct, code)}.npy"
            table = open_array(ensure(path, partial(_write_contextual, hook, distinct)))
            return table, dict(zip(distinct, accumulate(map(len, distinct), initial=0), strict=False))

        table, starts = self.once((id(self), code), load)
        return [table[starts[own.tokens[::way]] :][: len(own.tokens)][::way] for own in captions]

    def sources(self) -> Sources:
        settings = self.settings
        vectors = " of ".join(map(short_name, filter(None, [settings.word_vectors, settings.start])))
        found = super().sources() | {
            f"the word vectors {vectors}": ("vectors", lambda: self._vectors_key),
            f"the encoder {short_name(settings.text_encoder or '')}": ("encoder", lambda: self._encoder_key),
        }
        if start := settings.start:
            found[f"the model {short_name(start)}"] = "start", lambda: file_fingerprint(start_file(start))
        return found

    def _array(self, name: str, make: Callable[[], np.ndarray]) -> np.ndarray:
        def save(path: Path) -> None:
            log.info("making %s", path.name)
            array = make()
            with atomic(path) as temporary, temporary.open("wb") as file:
                np.save(file, array)

        return open_array(ensure(self.settings.artefact_folder / f"{name}.npy", save))

    @property
    def word_source(self) -> str:
        """`word_vectors`, so that it can be found from any folder."""
        source = self.settings.word_vectors
        if self._vector_files:
            return str(Path(source).expanduser().resolve())
        return source if self.settings.start else self._covering(source)

    @property
    def text_encoder(self) -> str | None:
        return self.settings.text_encoder and self._covering(self.settings.text_encoder)

    @property
    def _encoder_key(self) -> str:
        name = self.text_encoder
        if name is None:
            raise InputError("the PCFG that reads a pretrained encoder needs the parameter text_encoder")
        return fingerprint([*map(file_fingerprint, source_files(name))] or name, code_fingerprint(sentence_vectors))

    @cached_property
    def _vectors_key(self) -> str:
        files = [file_fingerprint(file) for file in self._vector_files]
        return fingerprint(files or self.word_source, code_fingerprint(word_vectors, context_vectors))

    def _covering(self, model: str) -> str:
        """`model`, unless it is the default and that does not cover the training captions."""
        if model != DEFAULT_MODEL:
            return model
        if "text model" not in self._shared:
            self._shared["text model"] = covering_model(w for c in self._forwards.splits["train"] for w in c.tokens)
            if (chosen := self._shared["text model"]) != model:
                log.info("%s is not in Latin letters, so %s stands in for %s", self.corpus.name, chosen, model)
        return self._shared["text model"]


def _write_contextual(hook: Callable, captions: list[Words], path: Path) -> None:
    """[words of all `captions`, K], written as it is made: it may not fit in memory."""
    progress = Progress("contextual word vectors", len(captions))
    with atomic(path) as temporary, temporary.open("wb") as file, torch.no_grad(), torch.random.fork_rng([]):
        for first in range(0, len(captions), _CAPTIONS_A_CALL):
            some = captions[first : first + _CAPTIONS_A_CALL]
            found = [torch.as_tensor(own).float().cpu().numpy() for own in hook(some)]
            if len(found) != len(some):
                raise InputError(f"contextual_vectors gave {len(found)} arrays for {len(some)} captions")
            if first == 0:
                shape = sum(map(len, captions)), *found[0].shape[-1:]
                np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
            for words, vectors in zip(some, found, strict=True):
                if vectors.shape != (len(words), *shape[1:]) or not np.isfinite(vectors).all():
                    raise InputError(
                        f"contextual_vectors gave {' '.join(words)!r} an array of shape {vectors.shape}; expected a "
                        f"finite vector for each of its {len(words)} words, as long as every other"
                    )
                file.write(vectors.astype("<f4").tobytes())
            progress.advance(len(some))
