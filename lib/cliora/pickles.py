"""Reading the data in other people's pickles without running anything that they name."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from cliora.errors import InputError
from cliora.storage import require


class _Dtype:
    """Stands in for ``numpy.dtype``: numbers only, for an array of objects could hold anything."""

    def __init__(self, code: str, *_: object) -> None:
        self.real = np.dtype(str(code))
        if self.real.kind not in "biuf":
            raise pickle.UnpicklingError(f"it holds an array of {self.real}, and only numbers are read")

    def __setstate__(self, state: tuple) -> None:
        self.real = self.real.newbyteorder(state[1])


class _Array(np.ndarray):
    def __setstate__(self, state: tuple) -> None:
        version, shape, dtype, fortran, data = state
        super().__setstate__((version, shape, dtype.real, fortran, _bytes(data)))


def _bytes(data: Any, _encoding: str = "") -> bytes:
    return data.encode("latin1") if isinstance(data, str) else bytes(memoryview(data))


_STAND_INS: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): None,  # only ever an argument of _reconstruct
    ("numpy", "_reconstruct"): lambda *_: _Array(0),
    ("numpy", "scalar"): lambda dtype, data: np.frombuffer(_bytes(data), dtype.real).item(),
    ("numpy", "_frombuffer"): lambda data, dtype, shape, order: np.frombuffer(data, dtype.real).reshape(
        shape, order=order
    ),
    ("_codecs", "encode"): _bytes,
    ("collections", "OrderedDict"): dict,
}


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (key := (module.split(".")[0], name)) not in _STAND_INS:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, and only plain data is read")
        return _STAND_INS[key]


def read_pickled_dict(path: Path) -> dict[Any, Any]:
    """A pickled dictionary of containers, strings, numbers and numeric arrays. Nothing is ever imported."""
    with require(path).open("rb") as file:
        try:
            content = _DataOnly(file, encoding="latin1").load()
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise InputError(f"{path}: truncated, or not a pickle of plain data ({error})") from error
    if not isinstance(content, dict):
        raise InputError(f"{path}: holds a {type(content).__name__}, not a dictionary")
    return content
