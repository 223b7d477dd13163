"""`cliora.parse`: captions and photographs from Python."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cliora.apply.applying import apply_all, detect
from cliora.apply.loading import extractor_of, load_own, load_parser, reading_of
from cliora.apply.parsed import ParsedCaption
from cliora.apply.unknown_words import check_known, with_words
from cliora.corpus import Caption, Picture
from cliora.corpus.pictures import upright
from cliora.corpus.segmenting import segment
from cliora.corpus.text import check_length, is_punctuation, tokenise
from cliora.errors import InputError
from cliora.progress import Progress, log
from cliora.regions import Regions
from cliora.training.distributed import pick_device

Photograph = str | Path | Image.Image | np.ndarray


def parse(
    caption: str | Iterable[str],
    image: Photograph | Iterable[Photograph | None] | None = None,
    *,
    model: str | Path | None = None,
    systems: str | Path | None = None,
    embed_unknown: bool = False,
    word_vectors: str | Path | None = None,
    detector_weights: str | Path | None = None,
    device: str = "cpu",
) -> ParsedCaption | list[ParsedCaption]:
    """Parse a caption, and ground it in `image` if there is one. A list of either gives a list.

    In a list, a bad caption or photograph raises nothing: its result says why in `error`. Captions whose
    words the model almost wholly does not know, such as another language's, are refused.

    Args:
        image: a file, a PIL image, or an array of uint8 pixels; one for all captions, or one (or None) for each.
            The first use downloads the detector, which then sees each photograph once.
        model: a checkpoint, in place of the English model that ships with the package.
        systems: the Python file that defines the model's class or its extractor, if they are your own. It is run.
        embed_unknown: read words that the model was not trained on through its pretrained word vectors.
        word_vectors: where those are, if not where the checkpoint says.
        detector_weights: a local copy of the detector.
    """
    texts, images, alone = _paired(caption, image)
    photographs = {id(own): _photograph(own) for own in images if own is not None}
    model, systems, detector_weights = (Path(x).expanduser() if x else None for x in (model, systems, detector_weights))
    extractors, device = load_own(systems), str(pick_device(device))
    checkpoint = load_parser(model, boxes=bool(photographs))
    pending, reading = [], reading_of(checkpoint)
    for text, own in zip(texts, images, strict=True):
        try:
            pending.append(ParsedCaption(read_caption(text, **reading), picture=photographs.get(id(own))))
        except InputError as error:
            pending.append(ParsedCaption(Caption(()), error=str(error)))
    check_known(checkpoint, words := Counter(word for own in pending for word in own.tokens), "the text")
    if embed_unknown:
        checkpoint = with_words(checkpoint, words, word_vectors)
    checkpoint.model.to(device)

    def look(own: ParsedCaption) -> ParsedCaption:
        progress.advance()
        return detect(checkpoint, extractor, seen, own)

    if photographs:
        extractor, seen = extractor_of(checkpoint, device, detector_weights, extractors), dict[str, Regions]()
        progress = Progress("regions", sum(not own.error for own in pending))
    results = apply_all(checkpoint, pending, look if photographs else None)
    errors = {index: own.error for index, own in enumerate(results) if own.error}
    if alone and errors:
        raise InputError(errors[0])
    if errors:
        log.warning("%d captions have an error; the first is at index %d: %s", len(errors), *min(errors.items()))
    if alone and (picture := results[0].picture):  # its pixels outlive its file
        return replace(results[0], picture=picture.open() if isinstance(picture, Picture) else upright(picture))
    return results[0] if alone else results


def _paired(caption: Any, image: Any) -> tuple[list, list, bool]:
    """Equally many captions and images, and whether the caller gave no list."""
    one_caption = isinstance(caption, str) or not isinstance(caption, Iterable)
    pixels = isinstance(image, np.ndarray) and image.ndim < 4 and image.dtype.kind not in "OU"
    one_image = pixels or isinstance(image, str) or not isinstance(image, Iterable)
    texts, images = [caption] if one_caption else list(caption), [image] if one_image else list(image)
    if not (one_caption or one_image) and len(texts) != len(images):
        raise InputError(f"{len(images)} images for {len(texts)} captions; give one image, or one for each caption")
    count = len(images if one_caption else texts)
    return texts * count if one_caption else texts, images * count if one_image else images, one_caption and one_image


def _photograph(image: object) -> Picture | Image.Image:
    if isinstance(image, str | Path):
        return Picture(Path(image).expanduser())
    if isinstance(image, Image.Image):
        return image
    if not isinstance(image, np.ndarray):
        raise InputError(f"an image must be a file, a PIL image or an array, not {type(image).__name__}")
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,), (4,)) or not image.size:
        raise InputError(f"an image array must be uint8, [H, W] or [H, W, 3 or 4]; not {image.dtype}, {image.shape}")
    return Image.fromarray(image)


def read_caption(text: str, keep_punctuation: bool, language: str | None, mirror: bool = False) -> Caption:
    if not isinstance(text, str):
        raise InputError(f"a caption must be text, not {text!r:.60}")
    caption = segment(Caption(tokenise(text)), language)
    if all(map(is_punctuation, caption.tokens)):
        raise InputError(f"the caption {text!r:.60} has no words")
    caption = caption if keep_punctuation else caption.without_punctuation()
    check_length(caption.tokens, f"{text!r:.40}…")
    return caption.mirrored() if mirror else caption
