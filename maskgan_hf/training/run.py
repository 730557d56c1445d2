"""A whole run, from names of files and models to a saved model."""

import sys
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path

import torch
from accelerate.utils import broadcast_object_list
from datasets import Dataset, concatenate_datasets, load_dataset
from transformers import AutoTokenizer, PreTrainedTokenizerBase, set_seed

from ..configuration import MaskGANConfig, setting
from ..data.corpus import dataset_rows, list_labels, store_texts
from ..data.files import Row, read_rows
from ..data.tokenization import KINDS, train_tokenizer
from ..loading import load_backbone, load_model
from ..modeling import MaskGANModel
from ..networks import MaskGANGenerator
from ..networks.pairing import COPY, default_discriminator
from ..quoting import printable, public_name
from ..saving import tokenizer_of
from . import holding_out
from .arguments import MaskGANTrainingArguments
from .defaults import LSTM_MODEL, PRETRAINED_MODEL
from .folder import RunFolder
from .quality import checks_of, has_collapsed
from .resuming import saved_run, saved_stages
from .trainer import MaskGANTrainer

_HELD_OUT = "held-out rows"


@dataclass
class DataArguments:
    train_file: str | None = setting(None, "A text, CSV, TSV, JSON Lines or Parquet file, or a folder of them.")
    validation_file: str | None = setting(None, "Held-out text. Without it, a few training rows are held out.")
    max_validation_rows: int | None = setting(None, "Evaluate on this many rows, drawn once at random, to save time.")
    dataset_name: str | None = setting(None, "A dataset on the Hub, in place of train_file.")
    dataset_config_name: str | None = setting(None, "Which configuration of that dataset.")
    encoding: str = setting("utf-8-sig", "The files' encoding. The default reads UTF-8 with or without a BOM.")
    data_name: str | None = setting(None, "What the model card calls the data, if not its file or dataset name.")


@dataclass
class ModelArguments:
    backbone: str = setting("lstm", "lstm, or the name or folder of a masked, T5, BART or causal language model.")
    discriminator_backbone: str | None = field(
        default=None,
        metadata={
            "help": "A masked language model, or copy for the paper's. By default ModernBERT-base for a T5, BART or "
            "causal backbone from the Hub, and otherwise copy.",
            "aliases": ["--discriminator"],
        },
    )
    model: str | None = setting(None, "A saved MaskGAN or generator to train further, in place of a backbone.")
    window_length: int | None = setting(None, "Tokens in a training window.")
    lora_rank: int | None = setting(None, "Train LoRA adapters of this rank, and not the pretrained weights.")
    scored_tokens: int | None = setting(None, "For a masked model: the tokens of each window that a step learns from.")
    tokenizer: str | None = setting(None, "For the LSTM: bpe, word, char, regex, or a tokenizer's name.")
    token_pattern: str | None = setting(None, "For the regex tokenizer: a regular expression that matches one token.")
    vocab_size: int = setting(8000, "The most tokens that a new tokenizer may have.")
    hidden_size: int | None = setting(None, "The LSTM's width.")
    num_layers: int | None = setting(None, "The LSTM's layers.")
    dropout: float | None = setting(None, "The dropout rate. A pretrained model has its own.")
    look_ahead: bool | None = setting(None, "Whether the LSTM also reads the context right to left.")

    def settings(self) -> dict[str, object]:
        names = ("window_length", "lora_rank", "scored_tokens", "hidden_size", "num_layers", "dropout", "look_ahead")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


def run_training(data: DataArguments, choice: ModelArguments, args: MaskGANTrainingArguments) -> MaskGANTrainer:
    if (data.train_file is None) == (data.dataset_name is None):
        raise ValueError("Name the training text with either --train_file or --dataset_name.")
    if choice.model and choice != ModelArguments(
        model=choice.model, discriminator_backbone=choice.discriminator_backbone
    ):
        raise ValueError("--model continues a saved model as it is, so drop the flags that describe a new one.")
    folder = RunFolder(args.output_dir, writes=args.should_save)
    with folder.claim(args.resume_from_checkpoint, args.overwrite_output_dir) as checkpoint:
        trainer = _make_trainer(data, choice, args, checkpoint)
        trainer.output.folder = folder
        _announce(trainer)
        trainer.train()
        trainer.save_model()
    if has_collapsed(checks_of(trainer.state)) and args.stop_on_collapse and not args.keep_best:
        raise FloatingPointError(
            f"Training diverged: the generator saved in {args.output_dir} has collapsed. The one from before the "
            f"adversarial stage is in {Path(args.output_dir, 'mle')}. Lower --generator_learning_rate."
        )
    return trainer


def _make_trainer(
    data: DataArguments, choice: ModelArguments, args: MaskGANTrainingArguments, checkpoint: Path | None
) -> MaskGANTrainer:
    """A run that resumes is made from its flags like a new one, so that the trainer can see what has changed."""
    rows, validation = _load_texts(data, args)
    set_seed(args.seed)
    saved = _load_saved_model(choice.model, choice.discriminator_backbone) if choice.model else None
    train, held_out = rows, 0
    if validation is None:
        held_out = _rows_to_hold_out(rows, args, _window_length(choice, saved), checkpoint)
    if held_out:
        _say(args, f"Holding out {held_out:,} rows for validation.")
        train, validation = holding_out.split(rows, held_out)
    if validation is not None and data.max_validation_rows and 0 < data.max_validation_rows < len(validation):
        _say(args, f"Evaluating on {data.max_validation_rows:,} of the {len(validation):,} validation rows.")
        validation = validation.shuffle(seed=0).select(range(data.max_validation_rows))

    model = _new_model(choice, train, args, checkpoint) if saved is None else saved
    tokenizer = tokenizer_of(model)
    if args.label_column and validation is not None:  # holding rows out may have taken all of a rare label's
        both = concatenate_datasets([train, validation]) if data.validation_file is None else train
        model.add_labels(list_labels(both, args.label_column, ()), tokenizer)
    if checkpoint is not None and saved_run(checkpoint) is None and args.max_steps < 0 and not args.num_train_epochs:
        args = copy(args)  # version 0.2 ran the adversarial stage even with too few windows to judge it
        if args.adversarial_steps is None:
            args.adversarial_steps = saved_stages(checkpoint)["adversarial"]

    trainer = MaskGANTrainer(model, args, train_dataset=train, eval_dataset=validation, processing_class=tokenizer)
    trainer.data_name = data.data_name or public_name(data.dataset_name or Path(data.train_file or "").name)
    trainer.identity |= {
        _HELD_OUT: held_out,
        "--model": choice.model and Path(choice.model).resolve().name,
        "--tokenizer": choice.tokenizer and Path(choice.tokenizer).name,
        "--token_pattern": choice.token_pattern,
        "--vocab_size": choice.vocab_size,
    }
    return trainer


def _load_texts(data: DataArguments, args: MaskGANTrainingArguments) -> tuple[Dataset, Dataset | None]:
    """The training rows, and the validation rows if there are any."""
    column = args.text_column
    needed = [column, *filter(None, [args.label_column, args.spans_column])]

    def store(name: str, rows: Iterable[tuple[str, Row]]) -> Dataset:
        dataset, empty = store_texts(rows, column, args.label_column, args.spans_column)
        if not len(dataset):
            raise ValueError(f"{name} holds no text.")
        _say(args, f"{name}: {len(dataset):,} rows" + (f", and {empty:,} empty ones left out." if empty else "."))
        return dataset

    def store_file(path: str) -> Dataset:
        return store(path, read_rows(path, column, data.encoding, needed))

    validation = None
    if data.train_file is not None:
        train = store_file(data.train_file)
    else:
        splits = load_dataset(data.dataset_name, data.dataset_config_name)
        if "train" not in splits:
            raise ValueError(f"{data.dataset_name} has no train split, only {', '.join(splits)}.")
        names = {split: f"{data.dataset_name} ({split})" for split in ("train", "validation") if split in splits}
        stored = {split: store(name, dataset_rows(splits[split], name)) for split, name in names.items()}
        train, validation = stored["train"], stored.get("validation")
    if data.validation_file is not None:
        validation = store_file(data.validation_file)
    return train, validation


def _rows_to_hold_out(
    rows: Dataset, args: MaskGANTrainingArguments, window_length: int, checkpoint: Path | None
) -> int:
    """A run that resumes keeps its split, though its later stages may have changed."""
    if checkpoint is None:
        return holding_out.size_for_checks(rows, args, window_length)
    size = (saved_run(checkpoint) or {}).get(_HELD_OUT, holding_out.usual_size(rows))
    return min(size, len(rows) - 1)  # fewer rows than that are other data, which the trainer refuses


def _window_length(choice: ModelArguments, saved: MaskGANModel | None) -> int:
    if saved is not None:
        return saved.generator.config.window_length
    defaults = LSTM_MODEL if choice.backbone == "lstm" else PRETRAINED_MODEL
    return choice.window_length or defaults["window_length"]


def _load_saved_model(name: str, discriminator: str | None) -> MaskGANModel:
    model = load_model(name, dtype=torch.float32)
    if isinstance(model, MaskGANGenerator):
        return MaskGANModel.from_generator(model, discriminator)
    if not isinstance(model, MaskGANModel):
        raise ValueError(f"{name} is neither a MaskGAN nor its generator. To start from it, use --backbone.")
    if discriminator is not None:
        return model.with_discriminator(discriminator)
    if model.discriminator.config.kind == "own":
        raise ValueError(
            f"{name} has a module of its author's as its discriminator. Name another with --discriminator."
        )
    return model


def _new_model(
    choice: ModelArguments, train: Dataset, args: MaskGANTrainingArguments, checkpoint: Path | None
) -> MaskGANModel:
    is_lstm, kind = choice.backbone == "lstm", choice.tokenizer
    if not is_lstm and (kind in KINDS or choice.token_pattern):
        raise ValueError(f"{choice.backbone} brings its own tokenizer. Drop --tokenizer and --token_pattern.")
    if is_lstm and checkpoint is not None:
        tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    elif is_lstm and kind in (None, *KINDS):
        tokenizer = _train_tokenizer(choice, train, args)
    else:
        tokenizer = None if kind is None else AutoTokenizer.from_pretrained(kind)
    pretrained, tokenizer = load_backbone(choice.backbone, tokenizer)
    backbone = "lstm" if pretrained is None else pretrained
    resumed = None if checkpoint is None else MaskGANConfig.from_pretrained(checkpoint)
    discriminator = choice.discriminator_backbone
    if discriminator is None:  # a run that began with a copy goes on with one, whatever the default is now
        began_with_copy = resumed is not None and not resumed.discriminator_config.reads_text
        discriminator = COPY if began_with_copy else default_discriminator(choice.backbone, pretrained)
    model = MaskGANModel.from_backbone(backbone, tokenizer, discriminator=discriminator, **choice.settings())
    if resumed is not None:  # version 0.2 cut its windows from text with no line breaks
        model.generator.config.reads_layout = resumed.generator_config.reads_layout
        model.discriminator.config.reads_layout = resumed.discriminator_config.reads_layout
    return model


def _train_tokenizer(choice: ModelArguments, train: Dataset, args: MaskGANTrainingArguments) -> PreTrainedTokenizerBase:
    """In the first process, for all of them."""
    tokenizer = None
    if args.process_index == 0:
        texts = (text for batch in train.iter(1000) for text in batch[args.text_column])
        kind = choice.tokenizer or ("regex" if choice.token_pattern else "bpe")
        tokenizer = train_tokenizer(texts, kind, choice.vocab_size, choice.token_pattern)
    return broadcast_object_list([tokenizer])[0]


def _announce(trainer: MaskGANTrainer) -> None:
    args, windows = trainer.args, trainer.train_dataset
    steps = ", ".join(f"{stage} {steps:,}" for stage, steps in trainer.schedule.planned.items() if steps)
    _say(args, f"Training on {len(windows):,} windows. Steps: {steps}.")
    if args.windowing == "first":
        full = sum(len(window) == trainer.model.generator.config.window_length for window in windows["input_ids"])
        _say(args, f"{full:,} rows fill their one window, and any text after it is left out.")


def _say(args: MaskGANTrainingArguments, message: str) -> None:
    if args.process_index == 0:
        print(printable(message), file=sys.stderr)
