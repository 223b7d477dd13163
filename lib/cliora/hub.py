"""Loading pretrained models from the Hugging Face hub, or from a folder."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from cliora.errors import InputError
from cliora.progress import log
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


def pretrained(kind: str, name: str, model_type: str | None = None) -> Any:
    """``transformers.<kind>.from_pretrained(name)``, whole and in float32, or else a clear error.

    A model on the hub may be named ``owner/model@revision``. Once it is cached, the hub is not asked again.
    """
    from huggingface_hub import try_to_load_from_cache

    if model_type and (found := pretrained("AutoConfig", name).model_type) != model_type:
        raise InputError(f"{name}: holds a model of type {found}, but one of type {model_type} is needed")
    source, _, revision = name.partition("@")
    revision = revision or REVISIONS.get(name, "main")
    try:
        if Path(name).is_dir():
            return _load(kind, name)
        # As a folder, because even `local_files_only` lets the hub's client make a request.
        with suppress(Exception):  # not all of it is cached
            if isinstance(config := try_to_load_from_cache(source, "config.json", revision=revision), str):
                return _load(kind, str(Path(config).parent))
        log.info("downloading %s (%s) from the model hub", name, kind.removeprefix("Auto"))
        return _load(kind, source, revision=revision)
    except InputError:
        raise
    except Exception as error:  # the network and each format of weights raise their own kinds
        option = "--detector-weights, or the parameter detector_weights" if name in _WEIGHTS else "in place of the name"
        advice = f"Check the name and the connection to the model hub, or give a folder that holds the model ({option})"
        if Path(name).is_dir() or isinstance(error, SafetensorError):
            advice = "A file of it is missing or cut off: delete the copy, and download it again"
        raise InputError(f"cannot load the pretrained model {name!r}. {advice}. Cause: {_cause(error)}") from error


def _cause(error: BaseException) -> str:
    """What happened on the network, if anything did. transformers' own words for it are only a guess."""
    inner: BaseException | None = error
    while inner is not None:
        if (status := getattr(getattr(inner, "response", None), "status_code", 0)) >= 400:
            login = "; a private or gated model needs `hf auth login`" if status in (401, 403) else ""
            return f"the hub answered {status}{login}"
        if type(inner).__module__.startswith("httpx"):
            return f"the connection failed ({inner})"
        inner = inner.__cause__
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _load(kind: str, name: str, **where: str) -> Any:
    import transformers  # slow to import, and seldom needed

    load = getattr(transformers, kind).from_pretrained
    with _quiet(transformers.logging):
        if kind in ("AutoConfig", "AutoTokenizer"):
            loaded = load(name, **where)
            # Without its files, transformers makes a tokenizer that reads every word as unknown.
            if kind == "AutoTokenizer" and len(loaded) <= len(loaded.all_special_ids) + 2:
                raise InputError(f"{name}: has no tokenizer; put the model's tokenizer.json beside its weights")
            return loaded
        model, report = load(name, dtype="float32", output_loading_info=True, **where)
    # transformers draws what is missing at random. Text encoders often come without two parts that nothing here runs.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith(("pooler.", "decoder."))):
        raise InputError(f"{name}: lacks {len(missing)} of the weights of its model, such as {missing[0]}")
    return model


@contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    """Without transformers' own reports and bars, for now. The hub's bars, which show a download, stay as they are."""
    verbosity = logging.get_verbosity()
    hook = logging.set_tqdm_hook(lambda make, arguments, options: make(*arguments, **options | {"disable": True}))
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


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
