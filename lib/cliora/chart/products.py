"""The large matrix products: which route and precision they take, and what bf16 must leave alone."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _autocasting(like: Tensor) -> bool:
    return torch.amp.is_autocast_available(like.device.type) and torch.is_autocast_enabled(like.device.type)


def product_dtype(like: Tensor) -> torch.dtype:
    """What the large products of `like` are computed in: bf16 under autocast, else float32 or wider."""
    if _autocasting(like) and like.dtype != torch.float64:
        return torch.get_autocast_dtype(like.device.type)
    return torch.promote_types(like.dtype, torch.float32)


def exact(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Under bf16 autocast, run `function` in float32 all the same. For scores, softmaxes and maxima."""

    def widened(x: Any) -> Any:
        return x.float() if isinstance(x, Tensor) and x.dtype == torch.bfloat16 else x

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        like = next(x for x in (*arguments, *options.values()) if isinstance(x, Tensor))
        if not _autocasting(like):
            return function(*arguments, **options)
        with torch.autocast(like.device.type, enabled=False):
            return function(*map(widened, arguments), **{name: widened(x) for name, x in options.items()})

    return call


@cache
def _cpu_has(feature: str) -> bool:
    return bool(hasattr(torch.cpu, "get_capabilities") and torch.cpu.get_capabilities().get(feature))


def has_bf16(device: torch.device) -> bool:
    """Whether `device` has instructions for bf16 products. Emulated, they are slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    native = any(map(_cpu_has, ("avx512_bf16", "amx_bf16", "bf16")))
    return device.type == "cpu" and native and torch.backends.mkldnn.is_available()


def _takes_onednn(a: Tensor, b: Tensor) -> bool:
    """The CPU and the shapes decide, never a timing, so that runs repeat. docs/performance.md has the figures."""
    (rows, inner), columns = a.shape, b.shape[1]
    if (work := rows * inner * columns) < 1 << 22 or not a.is_cpu or a.dtype != torch.float32:
        return False
    available = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available() and _cpu_has("avx512_f")
    zen5 = _cpu_has("sse4a") and _cpu_has("avx512_vp2intersect")  # AMD's from Zen 5 on, where MKL is at its worst
    narrow = 64 <= min(rows, columns) <= 128 and min(inner, max(rows, columns)) >= 1024  # as the regions' are
    return available and bool(torch.backends.mkldnn.enabled) and (zen5 or (narrow and work >= 1 << 25))


def product(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    """`a` [M, K] times `b` [K, N], outside autograd."""
    if not _takes_onednn(a, b):
        return torch.mm(a, b, out=out)
    # oneDNN copies a left operand that is transposed, so that had better be the smaller one.
    result = _onednn(a, b) if a.is_contiguous() or a.numel() <= b.numel() else _onednn(b.T, a.T).T
    return result.contiguous() if out is None else out.copy_(result)


def _onednn(a: Tensor, b: Tensor) -> Tensor:
    right = b.T if b.T.is_contiguous() else b.contiguous().T  # other strides would take its reference code
    return torch.ops.mkldnn._linear_pointwise(a, right, None, "none", [], "")


def add_product(total: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Add `a` [M, K] times `b` [K, N] to `total`, which may be more exact than they are."""
    return total.addmm_(a, b) if a.dtype == total.dtype and not _takes_onednn(a, b) else total.add_(product(a, b))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``F.linear``, by the route of `product`."""
    flat = x.reshape(-1, x.shape[-1])
    if _autocasting(x) or not _takes_onednn(flat, weight.T):
        return F.linear(x, weight, bias)
    result = _Product.apply(flat, weight)
    return (result if bias is None else result + bias).unflatten(0, x.shape[:-1])


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class Projection(Linear):
    """A linear layer that starts at zero, and whose result has the weights' type."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).to(self.weight.dtype)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return product(x, weight.T)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor]:
        x, weight = ctx.saved_tensors
        return product(grad, weight) if ctx.needs_input_grad[0] else None, product(grad.T, x)
