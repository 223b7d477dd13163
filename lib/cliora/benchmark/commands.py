"""The benchmark's commands. Each imports what it needs when it runs."""

import argparse
import json
from collections.abc import Callable
from typing import Any

from cliora.errors import ClioraError, InputError

_MODELS = ("per_split", "pooled", "cliora_plus", "textbook")


def _bench(args: argparse.Namespace) -> dict[str, Any]:
    batch = args.batch or (5 if args.pcfg else 32)
    if args.length < 2:
        raise InputError("--length must be at least 2: one word has no chart")
    if not (args.pcfg or args.data or args.images):
        from cliora.benchmark.step import benchmark_step

        sizes = args.length, batch, args.dim
        return benchmark_step(*sizes, args.device, args.steps, args.bf16, args.backend, args.model or _MODELS)
    if args.bf16 or args.backend != "auto" or args.model:
        raise InputError("--bf16, --backend and --model are for timing a step, not an epoch")
    from cliora.benchmark import epoch

    if args.pcfg:
        return epoch.benchmark_pcfg(args.length, batch, args.device, args.steps)
    if args.data:
        return epoch.benchmark_corpus(args.data, args.dim, args.device)
    return epoch.benchmark_store(args.images, args.length, batch, args.dim, args.device)


def _check(args: argparse.Namespace) -> dict[str, Any]:
    from cliora.benchmark.check import check_device

    report = check_device(args.device)
    if not report["ok"]:
        print(json.dumps(report))
        failed = dict.fromkeys(row["path"] for row in report["paths"] if not row["ok"])
        raise ClioraError(f"on {report['device']}, do not use: {', '.join(failed)}")
    return report


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, not {text!r}")
    return int(text)


def add_commands(command: Callable[[str, Any, str], argparse.ArgumentParser]) -> None:
    """`command` takes a name, an action and a summary, and returns that command's parser."""
    bench = command("bench", _bench, "time a whole training step of CLIORA, of CLIORA+ and with a textbook chart")
    bench.add_argument("--model", choices=_MODELS, action="append", help="only this; per_split is the paper's CLIORA")
    bench.add_argument("--length", type=count, default=20, metavar="N", help="words a caption (default: 20)")
    bench.add_argument("--batch", type=count, metavar="B", help="captions a step (default: 32; 5 with --pcfg)")
    bench.add_argument("--dim", type=count, default=400, metavar="D", help="size of a cell (default: 400)")
    bench.add_argument("--device", default="auto", metavar="DEV", help="auto, cpu, mps, cuda or cuda:<number>")
    bench.add_argument("--steps", type=count, default=5, help="timed steps, after warm-up (default: 5)")
    bench.add_argument("--backend", choices=["auto", "torch"], default="auto", help="torch: no fused kernels")
    bench.add_argument("--bf16", action="store_true", help="on CUDA, or a CPU with bf16 instructions")
    instead = bench.add_mutually_exclusive_group()
    instead.add_argument("--data", metavar="DIR", help="instead, time parsing and an epoch on this corpus")
    instead.add_argument("--images", type=count, metavar="N", help="instead, time an epoch over N random images")
    instead.add_argument("--pcfg", action="store_true", help="instead, time an epoch of C-PCFG at its published size")

    check = command("check", _check, "compare each fast path of a device with float32 on the CPU, and time it")
    check.add_argument("--device", default="auto", metavar="DEV", help="auto, cpu, mps, cuda or cuda:<number>")
