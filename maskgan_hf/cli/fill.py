"""`maskgan fill`."""

import argparse
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from queue import Queue
from threading import Thread
from typing import Any

from tqdm import tqdm

from ..data.columns import Row, columns_like, find_column
from ..data.files import cell_text, read_rows
from ..data.syntax import parse
from ..infilling.pipeline import TextInfillingPipeline
from . import display
from .filling import EVERY_OPTION, add_pipeline_arguments, given_options, load_pipeline
from .parsing import Parser

_READ_AHEAD = 256
# Besides its text, a row may have these, a label and a pattern.
_LIST_COLUMNS = {
    **dict.fromkeys(("candidates", "bad_words", "force_words"), '["cat", "dog"]'),
    "spans": "[[4, 8]]",
    "blanks": '[{"pattern": "[0-9]+"}, {}]',
}


def main(argv: list[str]) -> None:
    args = _parse_arguments(argv)
    options = given_options(args, EVERY_OPTION)
    prompts = _Prompts(args)

    # Whatever can be read twice is checked to its end first, so that a mistake costs no work.
    # Markers are checked even before the model is loaded, which may mean a download.
    total = None
    if prompts.can_be_reread:
        pattern = None if args.blank_pattern is None else re.compile(args.blank_pattern)
        total = prompts.count(partial(parse, blank_pattern=pattern))
    if total == 0:
        raise ValueError(f"{args.input} holds no prompt.")
    fill = load_pipeline(args)
    fill.options(options)  # so that a bad option is not blamed on the first row
    check = partial(fill.check, **options)
    if prompts.can_be_reread:
        prompts.count(check)

    is_typed_in = total is None and sys.stdin.isatty()
    with tqdm(total=total, unit="prompt", delay=2, disable=True if is_typed_in else None) as progress:
        for rows in _as_available(prompts.checked(check)):
            for row, results in zip(rows, fill(rows, **options)):
                if args.explain:
                    label = _label_of(row, fill, args)
                    results = [result | {"tokens": fill.explain(result, label)} for result in results]
                with progress.external_write_mode():
                    print(_format(results, args), flush=True)
                progress.update()
    if prompts.empty_rows:
        print(f"Empty rows left out: {prompts.empty_rows:,}.", file=sys.stderr)


def _parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = Parser(prog="maskgan fill", description="Fill the blanks in prompts, standard input or a file.")
    parser.formatter_class = argparse.HelpFormatter
    parser.add_argument(
        "prompts", nargs="*", metavar="PROMPT", help="Text with <blank>, <blank:3>, <blank:2-6> or <blank:3t>."
    )
    parser.add_argument(
        "--input",
        metavar="FILE",
        help="One prompt a row: text, CSV, TSV, JSON or Parquet. "
        "A row may have its own candidates, pattern, bad_words, force_words, label, spans and blanks.",
    )
    parser.add_file_arguments()
    parser.add_argument("--json", action="store_true", help="Print each prompt's results as one line of JSON.")
    parser.add_argument("--explain", action="store_true", help="Show what the networks make of each filled token.")
    add_pipeline_arguments(parser, EVERY_OPTION)

    args, unknown = parser.parse_known_intermixed_args(argv)
    parser.refuse_unknown(unknown)
    if args.prompts and args.input:
        parser.error("give prompts or --input, not both")
    would_wait_for_typing = not args.prompts and not args.input and sys.stdin.isatty()
    if would_wait_for_typing and (args.bad_words or args.force_words or args.candidates):
        parser.error(
            "no prompt; put it before --bad_words, --force_words and --candidates, which take every word after them"
        )
    return args


class _Prompts:
    """The rows to fill, as the pipeline takes them. An error names the row's place in the input."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.path = args, args.input or "-"
        self.can_be_reread = bool(args.prompts) or (self.path != "-" and not Path(self.path).is_fifo())
        self.empty_rows = 0
        self._was_read = False

    def count(self, check: Callable[[Row], object]) -> int:
        return sum(1 for _ in self.checked(check))

    def checked(self, check: Callable[[Row], object]) -> Iterator[Row]:
        for place, row in self._read():
            try:
                check(row)
            except ValueError as error:
                raise ValueError(f"{place}: {error}") from None
            yield row

    def _read(self) -> Iterator[tuple[str, Row]]:
        if self.args.prompts:
            yield from ((f"Prompt {number}", {"text": text}) for number, text in enumerate(self.args.prompts, 1))
            return
        rows = read_rows(self.path, self.args.text_column, self.args.encoding, quiet=self._was_read)
        self._was_read, self.empty_rows = True, 0
        for place, row in rows:
            text = cell_text(row, self.args.text_column, place)
            if text.strip():
                yield place, {"text": text} | _own_options(row, self.args.text_column, place)
            else:
                self.empty_rows += 1


def _own_options(row: Row, text_column: str, place: str) -> Row:
    """Those that the row has a value for."""
    options = {}
    for name in ("label", "pattern", *_LIST_COLUMNS):
        if name == text_column or not columns_like(row, name):
            continue
        cell = row[find_column(row, name, place)]
        if isinstance(cell, str) and not cell.strip():
            continue
        if isinstance(cell, str) and name in _LIST_COLUMNS:
            cell = _json_list(cell, name, place)
        if cell is not None and cell != []:
            options[name] = cell
    return options


def _json_list(cell: str, name: str, place: str) -> list[Any]:
    try:
        value = json.loads(cell)
    except json.JSONDecodeError:
        value = None
    if not isinstance(value, list):
        raise ValueError(f"{place}: {name} is {cell!r:.60}. It must be a JSON list, such as {_LIST_COLUMNS[name]}.")
    return value


def _label_of(row: Row, fill: TextInfillingPipeline, args: argparse.Namespace) -> str | None:
    """The one that the row was filled with. A file's label column means nothing to a model that has no labels."""
    if args.label is None and fill.filler.generator.config.label_ids:
        return row.get("label")
    return args.label


def _as_available(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Chunks of whatever has been read so far, so that a file is batched and a slow pipe is answered at once."""
    queue: Queue[Row | Exception | None] = Queue(_READ_AHEAD)  # the last item is the error, or None if all went well

    def read() -> None:
        try:
            for row in rows:
                queue.put(row)
            queue.put(None)
        except Exception as error:
            queue.put(error)

    Thread(target=read, daemon=True).start()
    while True:
        items = [queue.get()]
        items += [queue.get() for _ in range(queue.qsize())]
        chunk = [item for item in items if isinstance(item, dict)]
        if chunk:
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
