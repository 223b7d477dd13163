"""Loading pretrained models from the Hugging Face hub, or from a folder."""

from typing import Any

from cliora.errors import InputError


def pretrained(kind: str, name: str) -> Any:
    """``transformers.<kind>.from_pretrained(name)``, quietly, with a clear error if it cannot be had."""
    import transformers  # slow to import, and seldom needed

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return getattr(transformers, kind).from_pretrained(name)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot load the pretrained model {name!r}. Check the name and the connection to the model hub, "
            f"or give a folder that holds the model. Cause: {str(error).splitlines()[0]}"
        ) from error
