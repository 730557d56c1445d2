"""`maskgan augment`."""

import argparse
import re
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm
from transformers import pipeline

from ..augmenting.augmenter import Augmenter
from ..augmenting.offsets import Edit, apply
from ..backbones import check_model_name
from ..data.files import Row, read_rows
from ..data.writing import check_writable, is_table, looks_like_a_formula, write_rows
from .filling import add_pipeline_arguments, given_options, load_pipeline
from .parsing import Parser

_OPTIONS = ("temperature", "top_k", "top_p", "num_candidates", "bad_words", "batch_size")
_SETTINGS = (
    "text_column",
    "label_column",
    "num_augmentations",
    "rate",
    "span_columns",
    "keep_negations",
    "max_attempts",
    "seed",
)


def main(argv: list[str]) -> None:
    parser = _parser()
    args, unknown = parser.parse_known_args(argv)
    parser.refuse_unknown(unknown)
    output = _checked_output(args)
    settings = {name: getattr(args, name) for name in _SETTINGS} | given_options(args, _OPTIONS)
    settings["protect"] = [*args.protect, *map(_pattern, args.protect_pattern)]

    blank: set[str] = set()

    def rows() -> Iterator[tuple[str, Row]]:
        for place, row in read_rows(args.input, args.text_column, args.encoding):
            if row:
                yield place, row
            else:
                blank.add(place)

    rereadable = args.input != "-" and not Path(args.input).is_fifo()
    total = sum(1 for _ in rows()) if rereadable else None
    if total == 0:
        raise ValueError(f"{args.input} holds no row.")
    augmenter = Augmenter(load_pipeline(args), classifier=_classifier(args), **settings)
    if rereadable:  # so that a mistake in the last row costs no work
        augmenter.check(rows())

    def variants() -> Iterator[Row]:
        for source in tqdm(augmenter(rows()), total=total, unit="row", delay=2, disable=None):
            for edits in source.variants.values():
                # The apostrophe that keeps a spreadsheet from running the text is an edit, so offsets move with it.
                guarded = is_table(output) and looks_like_a_formula(apply(source.text, edits))
                yield source.variant([Edit(0, 0, "", "'")] * guarded + edits)

    handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # and so clean up
    try:
        cells = write_rows(variants(), output, args.text_column, like=Path(args.input))
    finally:
        signal.signal(signal.SIGTERM, handler)
    notes = [f"Wrote {output}: {augmenter.tally}", f"Blank lines left out: {len(blank):,}." * bool(blank)]
    if cells:
        notes.append(
            f"{cells:,} other cells got an apostrophe, to be no formulas; JSON Lines would keep them as they are."
        )
    print(*filter(None, notes), file=sys.stderr)


def _parser() -> Parser:
    parser = Parser(prog="maskgan augment", description="Write variants of each row, with some words refilled.")
    parser.formatter_class = argparse.HelpFormatter
    several: dict[str, Any] = {"nargs": "+", "action": "extend"}
    parser.add_argument("--input", required=True, help="A text, CSV, TSV, JSON Lines or Parquet file, or a folder.")
    parser.add_argument("--output", required=True, help="The file to write, in the format that its name ends in.")
    parser.add_argument("--overwrite", action="store_true", help="Replace the output if it exists.")
    parser.add_file_arguments()
    parser.add_argument("--label_column", help="What a model that was trained with labels is conditioned on.")
    parser.add_argument("--num_augmentations", type=int, default=1, help="Distinct variants of each row: 1.")
    parser.add_argument("--rate", type=float, default=0.15, help="The share of words to refill: 0.15.")
    parser.add_argument("--protect", **several, default=[], help="Words and phrases to leave as they are.")
    parser.add_argument("--protect_pattern", **several, default=[], help="Regular expressions to leave as they are.")
    parser.add_argument("--span_columns", nargs="*", help="Columns of offsets to protect and move, if not those found.")
    parser.add_argument(
        "--keep_negations", action=argparse.BooleanOptionalAction, default=True, help="Neither remove nor write them."
    )
    parser.add_argument("--classifier", help="A text-classification model whose label each variant must keep.")
    parser.add_argument("--max_attempts", type=int, default=5, help="Tries for each variant: 5.")
    parser.add_argument("--seed", type=int, default=0, help="The same seed gives the same variants: 0.")
    add_pipeline_arguments(parser, _OPTIONS)
    return parser


def _checked_output(args: argparse.Namespace) -> Path:
    source, output = Path(args.input), Path(args.output)
    check_writable(output)
    same = output.exists() and source.exists() and output.samefile(source)
    if same or source.resolve() in output.resolve().parents:
        raise ValueError(f"{output} is the input, or inside it. Choose another --output.")
    if output.exists() and not args.overwrite:
        raise ValueError(f"{output} exists. Choose another --output, or pass --overwrite.")
    return output


def _pattern(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise ValueError(f"--protect_pattern {pattern!r} is not a regular expression: {error}.") from error


def _classifier(args: argparse.Namespace) -> Any:
    if not args.classifier:
        return None
    check_model_name(args.classifier)
    return pipeline("text-classification", args.classifier, device=args.device)
