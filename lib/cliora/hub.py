"""Loading pretrained models from the Hugging Face hub, or from a folder."""

import hashlib
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from cliora.errors import InputError
from cliora.storage import fingerprint

DETECTOR, TEXT_MODEL = "google/owlvit-base-patch32", "sentence-transformers/all-MiniLM-L6-v2"
PATCH_ENCODER = "facebook/dinov2-small"
# Stored models depend on these weights, so a later upload under the same name must not replace them.
REVISIONS = {
    DETECTOR: "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    PATCH_ENCODER: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    TEXT_MODEL: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}
_WEIGHTS = {DETECTOR: "c2a4f6c06f24723c", PATCH_ENCODER: "6a971851a954fbe4"}  # fingerprints of those revisions


def pretrained(kind: str, name: str) -> Any:
    """``transformers.<kind>.from_pretrained(name)``, quietly, with a clear error if it cannot be had.

    A model on the hub may be named ``owner/model@revision``.
    """
    import transformers  # slow to import, and seldom needed

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    source, _, revision = (name, "", "") if Path(name).is_dir() else name.partition("@")
    try:
        loaded = getattr(transformers, kind).from_pretrained(source, revision=revision or REVISIONS.get(name, "main"))
    except (OSError, ValueError) as error:
        option = "--detector-weights, or the parameter detector_weights" if name in _WEIGHTS else "in place of the name"
        raise InputError(
            f"cannot load the pretrained model {name!r}. Check the name and the connection to the model hub, "
            f"or give a folder that holds the model ({option}). Cause: {str(error).splitlines()[0]}"
        ) from error
    # Without its files, transformers makes a tokenizer that reads every word as unknown.
    if kind == "AutoTokenizer" and len(loaded) <= len(loaded.all_special_ids) + 2:
        raise InputError(f"{name}: has no tokenizer; put the model's tokenizer.json beside its weights")
    return loaded


def named_source(model: str, weights: str | Path | None, family: str) -> tuple[str, str]:
    """Where to load `model` from, given a user's folder of `weights` or none, and a name for what lies there.

    The name is that of the tensors and not of their file, which differs when the same model is saved again.
    """
    if not weights:
        return model, model
    folder = Path(weights).expanduser()
    if not (files := sorted(folder.glob("*.safetensors"))):
        raise InputError(f"{folder}: expected a folder that holds {model}, with its model.safetensors")
    digests = []
    for path in files:
        try:
            with safe_open(path, "pt") as file:
                tensors = (tensor for tensor in map(file.get_tensor, file.keys()) if tensor.is_floating_point())
                digests += [hashlib.sha256(tensor.float().numpy().tobytes()).hexdigest() for tensor in tensors]
        except SafetensorError as error:
            raise InputError(f"{path}: truncated, or not a safetensors file ({error})") from error
    found = fingerprint(sorted(digests))
    return str(folder), model if found == _WEIGHTS[model] else f"{family}/{found}"
