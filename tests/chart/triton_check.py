"""Run by test_triton in a process of its own, because Triton picks its interpreter when it is imported."""

import sys

import torch

from cliora.chart import Chart, kernels_triton


def compare(device):
    for composition in ("pooled", "per_split"):
        torch.manual_seed(0)
        chart = Chart(12, composition).to(device)
        # Ten words give nine splits, one more than a byte of the ReLU's bits.
        shapes = [(1, 10), (2, 4)] if composition == "per_split" else [(2, 5)]
        for shape in shapes:
            leaves = torch.nn.functional.normalize(torch.randn(*shape, 12, device=device), dim=-1).requires_grad_()
            found = {}
            for chart.backend in ("torch", "triton"):
                cells = chart(leaves)
                results = [*cells[:2], *cells[3:], *cells.split_scores]
                loss = sum(x.sin().sum() for x in results)
                found[chart.backend] = results, torch.autograd.grad(loss, [leaves, *chart.parameters()])
            torch.testing.assert_close(found["triton"], found["torch"], atol=1e-3, rtol=1e-3)


def compile_for_a_gpu():
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    flags = {"_pool": "SUM", "_pool_backward": "PER_SPLIT"}
    for name in ("_dot", "_dot_backward", "_pool", "_pool_backward", "_collect", "_spread"):
        kernel = getattr(kernels_triton, name)
        for stored, flag in (("*fp32", True), ("*bf16", False)):
            constants = {"BLOCK": 512} | ({flags[name]: flag} if name in flags else {})
            types = dict.fromkeys(("batch", "splits", "dim"), "i32") | dict.fromkeys(constants, "constexpr")
            types |= {"first": "*i64", "second": "*i64", "active": "*u8"}
            types |= dict.fromkeys(("table", "products", "masked", "out"), stored)
            signature = {argument: types.get(argument, "*fp32") for argument in kernel.arg_names}
            assert triton.compile(ASTSource(kernel, signature, constants), GPUTarget("cuda", 90, 32)).asm["cubin"]


if __name__ == "__main__":
    compile_for_a_gpu() if sys.argv[1] == "compile" else compare(sys.argv[1])
