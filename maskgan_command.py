"""The `maskgan` command. It stands outside the package so that `--help` need not wait for Transformers to import."""

import argparse
import os
import sys
from importlib import import_module

COMMANDS = {
    "demo": "train a small model through every stage in a few minutes, and show its fills",
    "train": "train a model on your own text",
    "fill": "fill the blanks in text",
    "serve": "fill blanks in a browser, or over HTTP",
    "evaluate": "compare models' fills at the same variety, and write a report",
    "augment": "write variants of each row of a dataset, with some words refilled",
}


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        prog="maskgan",
        description="Train and run models that fill blanks in text.",
        epilog='Try: maskgan fill "The film was <blank>, so we left." For a command\'s flags: maskgan COMMAND --help',
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    command = parser.parse_args(argv[:1] or ["--help"]).command
    # Large tensors then fault in 2 MB at a time on Linux. PyTorch reads this once, so it is set before the import.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    try:
        return import_module("maskgan_hf.cli").run(command, argv[1:])
    except KeyboardInterrupt:
        return 130
