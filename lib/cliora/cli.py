"""The ``cliora`` command. Data goes to standard output; progress and errors go to standard error.

Each command imports what it needs when it runs, so that ``bench`` works where only torch is installed.
"""

import argparse
import gc
import io
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from cliora import __version__
from cliora.benchmark.commands import add_commands, count
from cliora.errors import ClioraError, InputError
from cliora.progress import show_progress


def _run(args: argparse.Namespace) -> dict[str, Any]:
    from cliora.workbook.runner import run_notebooks

    flags = [(name, getattr(args, name)) for name in ("data", "image_folder", "preset", "out")]
    parameters: dict[str, str] = {}
    for name, value in (*flags, *args.p):
        if value is not None and parameters.setdefault(name, value) != value:
            raise InputError(f"parameter {name} is given twice: {parameters[name]!r} and {value!r}")
    folder = run_notebooks(args.notebooks, parameters)
    print(f"Results, figures and executed notebooks are in {folder}", file=sys.stderr)
    return {"out": str(folder)}


def _inspect(args: argparse.Namespace) -> dict[str, Any]:
    from cliora.corpus import load_corpus

    summary = load_corpus(args.path, encoding=args.encoding, image_folder=args.image_folder).summary()
    for kind in ("skipped", "unreadable_images", "warnings"):
        if found := summary.get(kind):
            print(f"{kind.replace('_', ' ')}: {len(found)}; the first is {found[0]}", file=sys.stderr)
    return summary


def _notebooks(args: argparse.Namespace) -> dict[str, Any]:
    from cliora.workbook.runner import copy_notebooks

    return {"notebooks": list(map(str, copy_notebooks(args.folder)))}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cliora", description="The CLIORA research workbook.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, action: Any, summary: str) -> argparse.ArgumentParser:
        """`action` is a function of the arguments, or its ``module:name``."""
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(action=action)
        return sub

    run = command("run", _run, "run notebooks through papermill")
    run.add_argument("notebooks", nargs="*", metavar="NOTEBOOK", help="a number, a name or a path (default: all)")
    run.add_argument("--data", metavar="DIR", help="a corpus folder or a caption file (default: the built-in scenes)")
    run.add_argument("--preset", choices=["quick", "laptop", "overnight", "paper"], help="the size (default: laptop)")
    run.add_argument("--out", metavar="DIR", help="the results folder (default: runs/<corpus>)")
    run.add_argument("-p", nargs=2, action="append", default=[], metavar=("NAME", "VALUE"), help="a parameter")

    inspect = command("inspect", _inspect, "recognise a corpus or a caption file, and count what it holds")
    inspect.add_argument("path", type=Path, metavar="PATH")
    for reader in (run, inspect):
        reader.add_argument("--images", dest="image_folder", metavar="DIR", help="photographs or features elsewhere")

    score = command("score", "cliora.apply.predictions:score", "score predicted or trivial parses against references")
    score.add_argument("references", type=Path, metavar="TREES|CORPUS", help="bracketed trees, or a corpus")
    source = score.add_mutually_exclusive_group(required=True)
    source.add_argument("--pred", type=Path, metavar="FILE", help="bracketed trees, or JSON lines with spans or boxes")
    source.add_argument("--baseline", choices=["left", "right", "random"])
    score.add_argument("--split", help="of the corpus (default: the held-out split that FILE covers)")
    score.add_argument("--annotation-pixels", action="store_true", help="FILE's boxes are in the annotation's pixels")
    score.add_argument("--box-grid", type=int, metavar="N", help="FILE's boxes run from 0 to N; 1 for fractions")
    score.add_argument("--keep-punctuation", action="store_true", help="count punctuation marks as words")
    score.add_argument("--seed", type=int, default=0, help="of the random baseline (default: 0)")

    parse = command("parse", "cliora.apply.command:parse_file", "print each caption's tree, and any boxes")
    parse.add_argument("captions", type=Path, metavar="CAPTIONS", help="a caption file or a corpus folder")
    parse.add_argument("--model", type=Path, metavar="FILE", help="a trained model, ours or the release's")
    parse.add_argument("--systems", type=Path, metavar="FILE", help="the Python file with your own model or extractor")
    seeing = parse.add_mutually_exclusive_group()
    seeing.add_argument("--images", type=Path, metavar="DIR", help="the photographs that the captions name")
    seeing.add_argument("--regions", type=Path, metavar="PATH", help="a region store, or a folder of features")
    parse.add_argument("--split", help="parse only this split of a corpus")
    parse.add_argument("--format", choices=["json", "brackets", "release"], default="json")
    parse.add_argument("--marginals", action="store_true", help="add the probability of every span")
    parse.add_argument("--top", type=count, metavar="K", help="add the K likeliest trees")
    parse.add_argument("--entropy", action="store_true", help="add the entropy of the trees")
    parse.add_argument("--log-probability", action="store_true", help="add the caption's, under a PCFG")
    parse.add_argument("--top-regions", type=count, metavar="K", help="add each node's K best regions, with scores")
    parse.add_argument("--vectors", action="store_true", help="add the vector of every span")
    parse.add_argument("--device", default="auto", metavar="DEV")
    parse.add_argument("--detector-weights", type=Path, metavar="PATH", help="a local copy of the model's detector")
    parse.add_argument("--embed-unknown", action="store_true", help="look unknown words up in the word vectors")
    parse.add_argument("--vocabulary", type=Path, metavar="FILE", help="for a checkpoint of the release")
    parse.add_argument("--word-vectors", metavar="SOURCE", help="for a checkpoint of the release, or --embed-unknown")

    for reader in (inspect, score, parse):
        reader.add_argument("--encoding", metavar="NAME", help="of the text files, such as gbk or cp1251")

    notebooks = command("notebooks", _notebooks, "copy the notebooks into a folder, for editing")
    notebooks.add_argument("folder", type=Path, metavar="DIR")

    add_commands(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # whatever the locale, which on Windows is seldom UTF-8
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    args = _parser().parse_args(argv)
    show_progress()
    gc.set_threshold(100_000)  # a corpus is millions of small objects, which the default keeps walking through
    try:
        action = resolve_name(args.action) if isinstance(args.action, str) else args.action
        if (result := action(args)) is not None:
            print(json.dumps(result))
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        sys.stdout = None
        return 141
    except (ClioraError, OSError, MemoryError) as error:
        print(f"error: {'out of memory' if isinstance(error, MemoryError) else error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted; finished work is kept, and the same command goes on from it", file=sys.stderr)
        return 130
    return 0
