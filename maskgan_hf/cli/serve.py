"""`maskgan serve`."""

import argparse

from .filling import EVERY_OPTION, add_pipeline_arguments, given_options, load_pipeline
from .parsing import Parser


def main(argv: list[str]) -> None:
    parser = Parser(prog="maskgan serve", description="Serve a page and an HTTP API. Options become their defaults.")
    parser.formatter_class = argparse.HelpFormatter
    parser.add_argument("--host", help="The address to listen on: 127.0.0.1, which only this machine can reach.")
    parser.add_argument("--port", type=int, help="7860 by default.")
    parser.add_argument("--max_work", type=int, help="A request's most words to fill, times its beams: 2,000.")
    add_pipeline_arguments(parser, EVERY_OPTION)
    args, unknown = parser.parse_known_args(argv)
    parser.refuse_unknown(unknown)

    from ..serving import serve  # before the model is loaded, in case Gradio is missing

    settings = {name: getattr(args, name) for name in ("host", "port", "max_work") if getattr(args, name) is not None}
    serve(load_pipeline(args, **given_options(args, EVERY_OPTION)), **settings)
