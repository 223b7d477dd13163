"""What the Numba kernels are built with: their launch on PyTorch's threads, bf16, and a small matrix product."""

import os
from contextlib import suppress
from functools import cache, wraps
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic, overload
from numpy import ndarray as Array
from torch import Tensor


def _cached(compiled: Any) -> Any:
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        compiled.enable_caching()
    return compiled


def helper(function: Any) -> Any:
    """Compile a function for kernels to call. It may allocate nothing."""
    # Reordering sums is what allows vectorising them; NaN and infinity keep their meaning. Counting references
    # to each row's view would take longer than a small row's arithmetic.
    options = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy", "_nrt": False}
    return _cached(numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)(function))


def kernel(function: Any) -> Any:
    """Compile `function`(b, …) as ``kernel(count, …)``, which runs it on contiguous tensors for each b below `count`.

    Other kernels call it as ``kernel.body``. A bf16 tensor arrives as uint16: see `read` and `write`.
    """
    body = helper(function)

    @wraps(function)
    def call(count: int, *arguments: Any) -> None:
        arrays, threads = tuple(x if isinstance(x, bool) else _array(x) for x in arguments), torch.get_num_threads()
        address = _address(body, *(None if isinstance(x, bool) else (x.dtype, x.ndim) for x in arrays))
        if threads == 1 or os.getpid() != _owner_of_threads():
            return _serial(address, count, arrays)
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        _parallel(address, count, arrays)
        if torch.get_num_threads() != threads:  # starting Numba's pool resets a shared OpenMP runtime
            torch.set_num_threads(threads)

    call.body = body  # type: ignore[attr-defined]
    return call


@cache
def _owner_of_threads() -> int:
    """The process that first asked. GNU OpenMP's threads do not survive a fork, so its children must do without."""
    return os.getpid()


@cache
def _address(body: Any, *kinds: tuple[np.dtype, int] | None) -> int:
    """Of `body`, compiled for arrays of these types and ranks. None stands for a flag."""
    arrays = (numba.types.Array(numba.from_dtype(kind[0]), kind[1], "C") if kind else numba.boolean for kind in kinds)
    body.compile(types := (numba.int64, *arrays))
    return body.overloads[types].library.get_pointer_to_function(body.overloads[types].fndesc.llvm_func_name)


def _array(tensor: Tensor) -> Array:
    """Kernels run where autograd is off, so nothing needs detaching."""
    assert tensor.is_contiguous()
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


# The loops reach a kernel by its address. If they named it, each would compile all of it again, several times over.


@_cached
@numba.njit
def _serial(address: int, count: int, arrays: tuple) -> None:
    for b in range(count):
        _invoke(address, b, _reference(arrays))


@_cached
@numba.njit(parallel=True)
def _parallel(address: int, count: int, arrays: tuple) -> None:
    reference = _reference(arrays)
    for b in numba.prange(count):
        _invoke(address, np.int64(b), reference)


@intrinsic
def _reference(_: Any, arrays: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.alloca_once_value(builder, context.get_value_as_data(builder, arrays, values[0]))

    return numba.types.CPointer(arrays)(arrays), generate


@intrinsic
def _invoke(_: Any, address: Any, b: Any, reference: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        types, calls = (b, *reference.dtype), context.call_conv
        arrays = cgutils.unpack_tuple(builder, context.unpack_value(builder, reference.dtype, values[2]))
        callee = builder.inttoptr(values[0], calls.get_function_type(numba.void, types).as_pointer())
        calls.call_function(builder, callee, numba.void, types, [values[1], *arrays])

    return numba.void(address, b, reference), generate


def read(x: Array, d: int) -> Any:
    """In a kernel: ``x[d]``, as float32 if `x` holds bf16."""


def write(x: Array, d: int, value: Any) -> None:
    """In a kernel: ``x[d] = value``, rounded to the nearest bf16 if `x` holds bf16."""


@overload(read, jit_options={"_nrt": False}, strict=False)
def _read(x: Any, d: Any) -> Any:
    if x.dtype == numba.uint16:
        return lambda x, d: np.uint32(np.uint32(x[d]) << 16).view(np.float32)
    return lambda x, d: x[d]


@overload(write, jit_options={"_nrt": False}, strict=False)
def _write(x: Any, d: Any, value: Any) -> Any:
    def rounded(x: Array, d: int, value: Any) -> None:
        bits = np.float32(value).view(np.uint32)
        x[d] = np.uint32(bits + 0x7FFF + (bits >> 16 & 1)) >> 16

    def whole(x: Array, d: int, value: Any) -> None:
        x[d] = value

    return rounded if x.dtype == numba.uint16 else whole


@intrinsic(prefer_literal=True)
def _tile(_: Any, out: Any, a: Any, b: Any, rows: Any, column: Any, width: Any, transposed: Any) -> Any:
    """Add to four `rows` of `out`, from `column` on, `width` columns of the product. The sums stay in registers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        c, x, y = (context.make_array(signature.args[i])(context, builder, values[i]) for i in range(3))
        number = context.get_value_type(out.dtype)
        vector, one = ir.VectorType(number, width.literal_value), cgutils.intp_t(1)
        lanes = ir.Constant(ir.VectorType(cgutils.int32_t, vector.count), None)

        def at(array: Any, row: Any) -> Any:
            start = builder.add(builder.mul(row, builder.extract_value(array.shape, 1)), values[4])
            return builder.bitcast(builder.gep(array.data, [start]), vector.as_pointer())

        stride, own = builder.extract_value(x.shape, 1), cgutils.unpack_tuple(builder, values[3])
        down, along = builder.select(values[6], one, stride), builder.select(values[6], stride, one)
        sums = [cgutils.alloca_once_value(builder, builder.load(at(c, row), align=4)) for row in own]
        with cgutils.for_range(builder, builder.extract_value(y.shape, 0)) as loop:
            right = builder.load(at(y, loop.index), align=4)
            for row, total in zip(own, sums, strict=True):
                place = builder.add(builder.mul(row, down), builder.mul(loop.index, along))
                left = builder.load(builder.gep(x.data, [place]))
                left = builder.insert_element(ir.Constant(vector, None), left, cgutils.int32_t(0))
                term = builder.fmul(builder.shuffle_vector(left, left, lanes), right, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for row, total in zip(own, sums, strict=True):
            builder.store(builder.load(total), at(c, row), align=4)

    return numba.void(out, a, b, rows, column, width, numba.boolean), generate


_WIDE = 64 if binding.get_host_cpu_features().get("avx512f") else 16  # four such rows fill half of the registers


@helper
def accumulate(out: Array, a: Array, b: Array, transposed: bool) -> None:
    """In a kernel: add `a` [M, K], or its transpose, times `b` [K, N] to `out` [M, N].

    All are contiguous; `out` and `a` may have further columns. A BLAS call costs more than so small a product.
    """
    last, columns, j = len(out) - 1, b.shape[1], 0
    while j < columns:
        left = columns - j
        for i in range(0, len(out), 4):
            rows = i, min(i + 1, last), min(i + 2, last), min(i + 3, last)  # a repeated row stores the same sums
            if left >= _WIDE:
                _tile(out, a, b, rows, j, _WIDE, transposed)
            elif left >= 16:
                _tile(out, a, b, rows, j, 16, transposed)
            elif left >= 4:
                _tile(out, a, b, rows, j, 4, transposed)
            else:
                _tile(out, a, b, rows, j, 1, transposed)
        j += _WIDE if left >= _WIDE else 16 if left >= 16 else 4 if left >= 4 else 1
