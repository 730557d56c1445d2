"""A whole run, from names of files and models to a saved model."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from accelerate.utils import broadcast_object_list
from datasets import Dataset, concatenate_datasets, load_dataset
from transformers import AutoModel, AutoTokenizer, PreTrainedTokenizerBase, set_seed

from ..backbones import check_model_name, load_backbone
from ..configuration import setting
from ..data.corpus import dataset_rows, list_labels, store_texts
from ..data.files import Row, read_rows
from ..data.tokenization import KINDS, train_tokenizer
from ..modeling import MaskGANModel
from ..networks import MaskGANGenerator
from .arguments import MaskGANTrainingArguments
from .checkpoints import find_checkpoint
from .trainer import MaskGANTrainer

_HELD_OUT_SHARE, _HELD_OUT_ROWS = 0.025, 1000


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
    backbone: str = setting("lstm", "lstm, or the name or folder of a T5, BART or causal language model.")
    discriminator_backbone: str | None = setting(None, "A smaller pretrained model with the same tokenizer.")
    model: str | None = setting(None, "A saved MaskGAN or generator to train further, in place of a backbone.")
    window_length: int | None = setting(None, "Tokens in a training window: 32 for the LSTM, otherwise 64.")
    lora_rank: int | None = setting(None, "Train LoRA adapters of this rank, and not the pretrained weights.")
    tokenizer: str | None = setting(None, "For the LSTM: bpe (the default), word, char, regex, or a tokenizer's name.")
    token_pattern: str | None = setting(None, "For the regex tokenizer: a regular expression that matches one token.")
    vocab_size: int = setting(8000, "The most tokens that a new tokenizer may have.")
    hidden_size: int | None = setting(None, "The LSTM's width: 256, and 650 in the paper.")
    num_layers: int | None = setting(None, "The LSTM's layers: 2.")
    dropout: float | None = setting(None, "Dropout: 0.1 for the LSTM, and otherwise the pretrained model's own.")
    look_ahead: bool | None = setting(None, "Whether the LSTM also reads the context right to left: true.")

    def settings(self) -> dict[str, object]:
        names = ("window_length", "lora_rank", "hidden_size", "num_layers", "dropout", "look_ahead")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


def run_training(data: DataArguments, choice: ModelArguments, args: MaskGANTrainingArguments) -> MaskGANTrainer:
    checkpoint = find_checkpoint(args)
    train, validation = _load_texts(data, args)
    set_seed(args.seed)
    model, tokenizer = _build_model(choice, checkpoint, train, args)
    if args.label_column and validation is not None:  # holding rows out may have taken all of a rare label's
        both = concatenate_datasets([train, validation]) if data.validation_file is None else train
        model.add_labels(list_labels(both, args.label_column, ()), tokenizer)
    trainer = MaskGANTrainer(model, args, train_dataset=train, eval_dataset=validation, processing_class=tokenizer)
    trainer.data_name = data.data_name or data.dataset_name or Path(data.train_file or "").name
    steps = ", ".join(f"{stage} {len(steps):,}" for stage, steps in trainer.schedule.steps.items() if steps)
    _say(args, f"Training on {len(trainer.train_dataset):,} windows. Steps: {steps}.")
    if args.windowing == "first":
        full = sum(len(window) == model.generator.config.window_length for window in trainer.train_dataset["input_ids"])
        _say(args, f"{full:,} rows fill their one window, and any text after it is left out.")
    trainer.train(checkpoint)
    trainer.save_model()
    trainer.save_state()
    return trainer


def _load_texts(data: DataArguments, args: MaskGANTrainingArguments) -> tuple[Dataset, Dataset | None]:
    if (data.train_file is None) == (data.dataset_name is None):
        raise ValueError("Name the training text with either --train_file or --dataset_name.")
    column, needed = args.text_column, list(filter(None, [args.text_column, args.label_column]))

    def store(name: str, rows: Iterable[tuple[str, Row]] | None = None) -> Dataset:
        dataset, empty = store_texts(rows or read_rows(name, column, data.encoding, needed), column, args.label_column)
        if not len(dataset):
            raise ValueError(f"{name} holds no text.")
        _say(args, f"{name}: {len(dataset):,} rows" + (f", and {empty:,} empty ones left out." if empty else "."))
        return dataset

    validation = None
    if data.train_file is not None:
        train = store(data.train_file)
    else:
        splits = load_dataset(data.dataset_name, data.dataset_config_name)
        if "train" not in splits:
            raise ValueError(f"{data.dataset_name} has no train split, only {', '.join(splits)}.")
        names = {split: f"{data.dataset_name} ({split})" for split in ("train", "validation") if split in splits}
        stored = {split: store(name, dataset_rows(splits[split], name)) for split, name in names.items()}
        train, validation = stored["train"], stored.get("validation")
    if data.validation_file is not None:
        validation = store(data.validation_file)
    if validation is None and (held_out := min(int(len(train) * _HELD_OUT_SHARE), _HELD_OUT_ROWS)):
        _say(args, f"Holding out {held_out:,} rows for validation.")
        parts = train.train_test_split(test_size=held_out, seed=0)
        train, validation = parts["train"], parts["test"]
    if validation is not None and 0 < (data.max_validation_rows or 0) < len(validation):
        _say(args, f"Evaluating on {data.max_validation_rows:,} of the {len(validation):,} validation rows.")
        validation = validation.shuffle(seed=0).select(range(data.max_validation_rows or 0))
    return train, validation


def _build_model(
    choice: ModelArguments, checkpoint: str | None, train: Dataset, args: MaskGANTrainingArguments
) -> tuple[MaskGANModel, PreTrainedTokenizerBase]:
    if choice.model and choice != ModelArguments(model=choice.model):
        raise ValueError("--model continues a saved model as it is, so drop the flags that describe a new one.")
    if choice.model and Path(choice.model).resolve().parent == Path(args.output_dir).resolve():
        raise ValueError(f"{choice.model} would be deleted with the run that it is part of. Choose another output_dir.")
    if saved := checkpoint or choice.model:
        check_model_name(saved)
        model = AutoModel.from_pretrained(saved, dtype=torch.float32)
        if isinstance(model, MaskGANGenerator):
            model = MaskGANModel.from_generator(model)
        if not isinstance(model, MaskGANModel):
            raise ValueError(f"{saved} is neither a MaskGAN nor its generator. To start from it, use --backbone.")
        if checkpoint:  # the schedule must come out as it did when the run began
            model.generator.config.trained = bool(choice.model)
        return model, AutoTokenizer.from_pretrained(saved)
    pretrained, kind = load_backbone(choice.backbone), choice.tokenizer
    if pretrained is not None and (kind in KINDS or choice.token_pattern):
        raise ValueError(f"{choice.backbone} brings its own tokenizer. Drop --tokenizer and --token_pattern.")
    if pretrained is None and kind in (None, *KINDS):
        texts = (text for batch in train.iter(1000) for text in batch[args.text_column])
        settings = kind or ("regex" if choice.token_pattern else "bpe"), choice.vocab_size, choice.token_pattern
        tokenizer = train_tokenizer(texts, *settings) if args.process_index == 0 else None
        (tokenizer,) = broadcast_object_list([tokenizer])
    else:
        tokenizer = AutoTokenizer.from_pretrained(kind or choice.backbone)
    judge = choice.discriminator_backbone
    return MaskGANModel.from_backbone(pretrained, tokenizer, discriminator=judge, **choice.settings()), tokenizer


def _say(args: MaskGANTrainingArguments, message: str) -> None:
    if args.process_index == 0:
        print(message, file=sys.stderr)
