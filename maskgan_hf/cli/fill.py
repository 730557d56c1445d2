"""`maskgan fill`."""

import argparse
import json
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from queue import Queue
from threading import Thread
from typing import Any

from tqdm import tqdm

from ..data.files import read_numbered_texts
from ..infilling.syntax import parse
from . import display
from .filling import EVERY_OPTION, add_pipeline_arguments, given_options, load_pipeline
from .parsing import Parser

_READ_AHEAD = 256


def main(argv: list[str]) -> None:
    parser = _parser()
    args, unknown = parser.parse_known_intermixed_args(argv)
    parser.refuse_unknown(unknown)
    if args.prompts and args.input:
        parser.error("give prompts or --input, not both")
    if not (args.prompts or args.input) and (args.bad_words or args.candidates) and sys.stdin.isatty():
        parser.error("no prompt; put it before --bad_words and --candidates, which take every word after them")
    options = given_options(args, EVERY_OPTION)

    empty: set[str] = set()

    def rows() -> Iterator[str]:
        pattern = args.blank_pattern and re.compile(args.blank_pattern)
        for place, text in _read(args):
            if not (text.strip() or args.prompts):
                empty.add(place)
                continue
            try:
                parse(text, pattern)
            except ValueError as error:
                raise ValueError(f"{place}: {error}") from None
            yield text

    # Whatever can be read twice is checked to its end first, so that a mistake costs no work.
    rereadable = args.prompts or (args.input and not Path(args.input).is_fifo())
    total = sum(1 for _ in rows()) if rereadable else None
    if total == 0:
        raise ValueError(f"{args.input} holds no prompt.")
    fill = load_pipeline(args)
    with tqdm(
        total=total, unit="prompt", delay=2, disable=None if total or not sys.stdin.isatty() else True
    ) as progress:
        for chunk in _as_available(rows()):
            for results in fill(chunk, **options):
                if args.explain:
                    results = [result | {"tokens": fill.explain(result, args.label)} for result in results]
                with progress.external_write_mode():
                    print(_format(results, args), flush=True)
                progress.update()
    if empty:
        print(f"Empty rows left out: {len(empty):,}.", file=sys.stderr)


def _parser() -> Parser:
    parser = Parser(prog="maskgan fill", description="Fill the blanks in prompts, standard input or a file.")
    parser.formatter_class = argparse.HelpFormatter
    parser.add_argument(
        "prompts", nargs="*", metavar="PROMPT", help="Text with <blank>, <blank:3>, <blank:2-6> or <blank:3t>."
    )
    parser.add_argument("--input", metavar="FILE", help="One prompt a row: text, CSV, TSV, JSON Lines or Parquet.")
    parser.add_file_arguments()
    parser.add_argument("--json", action="store_true", help="Print each prompt's results as one line of JSON.")
    parser.add_argument("--explain", action="store_true", help="Show what the networks make of each filled token.")
    add_pipeline_arguments(parser, EVERY_OPTION)
    return parser


def _read(args: argparse.Namespace) -> Iterator[tuple[str, str]]:
    if args.prompts:
        return ((f"Prompt {number}", text) for number, text in enumerate(args.prompts, 1))
    return read_numbered_texts(args.input or "-", args.text_column, args.encoding)


def _as_available(texts: Iterable[str]) -> Iterator[list[str]]:
    """Chunks of whatever has been read so far, so that a file is batched and a slow pipe is answered at once."""
    queue: Queue[str | Exception | None] = Queue(_READ_AHEAD)

    def read() -> None:
        try:
            for text in chain(texts, [None]):
                queue.put(text)
        except Exception as error:
            queue.put(error)

    Thread(target=read, daemon=True).start()
    while True:
        items = [queue.get()]
        items += [queue.get() for _ in range(queue.qsize())]
        if chunk := [item for item in items if isinstance(item, str)]:
            yield chunk
        if isinstance(items[-1], Exception):
            raise items[-1]
        if items[-1] is None:
            return


def _format(results: list[dict[str, Any]], args: argparse.Namespace) -> str:
    if args.json:
        return json.dumps(results)
    lines = []
    for result in results:
        lines.append(display.highlighted(result))
        if args.explain:
            lines.append(display.token_table(result["tokens"]))
    return "\n".join(lines)
