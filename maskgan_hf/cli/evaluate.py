"""`maskgan evaluate`."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path

from ..data.columns import Row
from ..data.files import read_rows
from ..data.own_blanks import SPANS, read_blanked, with_spans_somewhere
from ..evaluation.arguments import EvaluationArguments
from ..evaluation.comparison import evaluate_models
from ..quoting import printable
from .parsing import Parser, check_device


def main(argv: list[str]) -> None:
    parser = Parser(
        EvaluationArguments,
        prog="maskgan evaluate",
        description="Compare models' fills at the same variety. Writes results.json and report.html.",
    )
    parser.add_argument("models", nargs="+", metavar="MODEL", help="A run's folder alone is compared with its mle.")
    parser.add_argument("--validation_file", required=True, help="Held-out text: a file or a folder of them.")
    parser.add_argument("--output_dir", required=True, help="Where the results go.")
    parser.add_argument("--train_file", help="Text to train the judge on. By default, half of the held-out text.")
    parser.add_argument("--overwrite_output_dir", action="store_true", help="Replace the results that it holds.")
    parser.add_file_arguments()
    args, unknown = parser.parse_known_intermixed_args(argv)
    parser.refuse_unknown(unknown)
    check_device(args.device)
    report = Path(args.output_dir, "report.html")
    if not args.overwrite_output_dir and (report.exists() or report.with_name("results.json").exists()):
        raise ValueError(f"{args.output_dir} already holds results. Choose another, or pass --overwrite_output_dir.")

    results = evaluate_models(
        args.models,
        _rows(args.validation_file, args, args.spans_column),
        train_texts=_rows(args.train_file, args) if args.train_file else None,
        output_dir=args.output_dir,
        **{setting.name: getattr(args, setting.name) for setting in fields(EvaluationArguments)},
    )
    print(printable("\n".join([*results["verdict"], f"The report is {report}."])))


def _rows(path: str, args: Namespace, spans_column: str | None = None) -> Iterator[Row]:
    """Checked here, since only here is a row's file and line known."""
    needed = [args.text_column, *filter(None, [spans_column])]
    for place, row in with_spans_somewhere(read_rows(path, args.text_column, args.encoding, needed), spans_column):
        text, spans = read_blanked(row, args.text_column, spans_column, place)
        yield {"text": text, spans_column or SPANS: spans}
