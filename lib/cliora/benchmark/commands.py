"""The benchmark's commands. Each imports what it needs when it runs."""

import argparse
from collections.abc import Callable
from typing import Any


def _bench(args: argparse.Namespace) -> dict[str, Any]:
    if args.data or args.images:
        from cliora.benchmark.epoch import benchmark_corpus, benchmark_store

        if args.data:
            return benchmark_corpus(args.data, args.dim, args.device)
        return benchmark_store(args.images, args.length, args.batch, args.dim, args.device)
    from cliora.benchmark.step import benchmark_step

    options = {"bf16": args.bf16, "cuda_graphs": args.cuda_graphs, "backend": args.backend}
    return benchmark_step(args.length, args.batch, args.dim, args.device, args.steps, **options)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, not {text!r}")
    return int(text)


def add_commands(command: Callable[[str, Any, str], argparse.ArgumentParser]) -> None:
    """`command` takes a name, an action and a summary, and returns that command's parser."""
    bench = command("bench", _bench, "time a whole CLIORA training step, for each composition")
    bench.add_argument("--length", type=_count, default=20, metavar="N", help="words a caption (default: 20)")
    bench.add_argument("--batch", type=_count, default=32, metavar="B", help="captions a step (default: 32)")
    bench.add_argument("--dim", type=_count, default=400, metavar="D", help="size of a cell (default: 400)")
    bench.add_argument("--device", default="auto", metavar="DEV", help="auto, cpu, mps, cuda or cuda:<number>")
    bench.add_argument("--steps", type=_count, default=5, help="timed steps, after warm-up (default: 5)")
    bench.add_argument("--backend", choices=["auto", "torch"], default="auto", help="torch: no fused kernels")
    bench.add_argument("--bf16", action="store_true", help="on CUDA")
    bench.add_argument("--cuda-graphs", action="store_true", help="on CUDA")
    instead = bench.add_mutually_exclusive_group()
    instead.add_argument("--data", metavar="DIR", help="instead, time parsing and an epoch on this corpus")
    instead.add_argument("--images", type=_count, metavar="N", help="instead, time an epoch over N random images")
