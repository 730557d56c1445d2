"""`maskgan train`."""

import shlex

from ..training.arguments import MaskGANTrainingArguments
from ..training.run import DataArguments, ModelArguments, run_training
from .parsing import Parser


def parse(argv: list[str]) -> tuple[DataArguments, ModelArguments, MaskGANTrainingArguments]:
    parser = Parser(
        [DataArguments, ModelArguments, MaskGANTrainingArguments],
        prog="maskgan train",
        usage="maskgan train [recipe.yaml] (--train_file FILE | --dataset_name NAME) --output_dir OUT [flags]",
        description="Train a MaskGAN through every stage. Flags override the recipe.",
    )
    parser.set_defaults(keep_best=True)
    if argv and not argv[0].startswith("-"):
        argv = parser.recipe_flags(argv[0]) + argv[1:]
    given, unknown = parser.parse_known_args(argv)
    parser.refuse_unknown(unknown)
    if given.output_dir is None:
        parser.error("--output_dir is required")
    return parser.parse_args_into_dataclasses(argv, look_for_args_file=False)


def main(argv: list[str]) -> None:
    trainer = run_training(*parse(argv))
    if trainer.is_world_process_zero():
        folder = shlex.quote(trainer.args.output_dir)
        print(f'Saved the model. Try: maskgan fill --model {folder} "It was <blank>."')
