"""The flags that choose a pipeline and its options, for the commands that fill."""

import argparse
from collections.abc import Collection
from dataclasses import fields
from typing import Any

from ..infilling.options import FillOptions, check
from ..infilling.pipeline import DEFAULT_MODEL, TextInfillingPipeline
from ..loading import load_for_filling
from .parsing import Parser, check_device

EVERY_OPTION = [option.name for option in fields(FillOptions)]
_FLAG_TYPES: dict[Any, dict[str, Any]] = {
    bool: {"action": argparse.BooleanOptionalAction},
    float: {"type": float},
    str | None: {},
    list[str] | None: {"nargs": "+", "action": "extend"},
}


def add_pipeline_arguments(parser: Parser, options: Collection[str]) -> None:
    parser.add_argument("--model", default=DEFAULT_MODEL, help="A saved, masked or T5 model: %(default)s.")
    parser.add_argument(
        "--discriminator", help="A masked language model that helps to choose, in place of the model's own."
    )
    parser.add_argument("--device", help="Such as cpu or cuda:1. By default a GPU if there is one.")
    parser.add_argument("--dtype", default="auto", choices=["auto", "float32", "bfloat16", "float16"])
    parser.add_argument("--int8", action="store_true", help="Fill faster on an x86 CPU, with 8-bit linear layers.")
    for option in fields(FillOptions):
        if option.name in options:
            parser.add_argument(f"--{option.name}", **_FLAG_TYPES.get(option.type, {"type": int}), **option.metadata)


def given_options(args: argparse.Namespace, options: Collection[str]) -> dict[str, Any]:
    return check({name: getattr(args, name) for name in options if getattr(args, name) is not None})


def load_pipeline(args: argparse.Namespace, **defaults: Any) -> TextInfillingPipeline:
    check_device(args.device)
    model = load_for_filling(args.model, dtype=args.dtype)
    return TextInfillingPipeline(
        model, device=args.device, int8=args.int8, discriminator=args.discriminator, **defaults
    )
