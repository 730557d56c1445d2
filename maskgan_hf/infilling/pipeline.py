"""`pipeline("text-infilling")`."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModel, Pipeline, PreTrainedModel
from transformers.pipelines import PIPELINE_REGISTRY

from ..backbones import in_int8, pretrained_class, store_for_filling
from ..data.labels import class_names, label_name, with_class_names
from ..modeling import MaskGANModel
from ..networks import MaskGANGenerator
from ..saving import MaskGANPreTrainedModel, tokenizer_of, upload
from .explain import explain
from .filler import Filler, Request
from .options import FillOptions, check
from .syntax import parse

TASK = "text-infilling"
DEFAULT_MODEL = "google-t5/t5-base"

Results = list[dict[str, Any]]

_PLAIN_WINDOW = 128  # tokens, for a checkpoint that has not been tuned to another length
_SORTED_BATCHES = 16  # prompts are sorted by length within this many batches
_SETUP = ("task", "device", "binary_output", "dtype", "torch_dtype", "args_parser", "num_workers")


class TextInfillingPipeline(Pipeline):
    """Fills the blanks in text and leaves the rest as it is. docs/pipeline.md has the syntax and the options.

    ```python
    fill = pipeline("text-infilling", model="google-t5/t5-small")
    fill("The <blank:1> was <blank>.", num_return_sequences=3)
    ```
    """

    _load_tokenizer = None  # optional, since a model that was made in this process knows its own
    _load_processor = _load_image_processor = _load_video_processor = _load_feature_extractor = False

    def __init__(self, model: PreTrainedModel, tokenizer: Any = None, int8: bool = False, **kwargs: Any) -> None:
        if tokenizer is None and (tokenizer := tokenizer_of(model)) is None:
            raise ValueError("Pass the model's tokenizer too: pipeline(..., tokenizer=tokenizer).")
        setup = {name: kwargs.pop(name) for name in _SETUP if name in kwargs}
        super().__init__(as_filling_model(model, tokenizer), tokenizer, **{"task": TASK, **setup})
        self.filler = Filler(in_int8(self.model) if int8 else self.model, tokenizer)
        self._given = check(kwargs)
        self.options({})

    def __call__(self, inputs: Any, **kwargs: Any) -> Any:
        """A prompt gives a list of results, best first, and a list of prompts a list of such lists.

        A dataset or a generator gives an iterator of them, which reads ahead only a little.
        """
        options = self.options(kwargs)
        if isinstance(inputs, str | bytes | Mapping) or not (isinstance(inputs, Iterable) or _is_dataset(inputs)):
            return next(self._stream(iter([self.preprocess(inputs, options)]), options, first_chunk=1))
        rows = (inputs[row] for row in range(len(inputs))) if not isinstance(inputs, Iterable) else inputs
        if classes := class_names(inputs):
            rows = (with_class_names(row, classes) for row in rows)
        prompts = (self.preprocess(prompt, options, row) for row, prompt in enumerate(rows))
        if _is_dataset(inputs) or not isinstance(inputs, Sized):
            return self._stream(prompts, options, first_chunk=1)
        # Parse them all first, so that a bad row is reported before any work is done.
        return list(self._stream(iter(list(prompts)), options, first_chunk=len(inputs)))

    def attempt(self, requests: list[Request], **kwargs: Any) -> list[Results]:
        """As a call on prompts that are already parsed, except that one whose rules cannot be met has no result."""
        return self._forward(requests, self.options(kwargs))

    def explain(self, completed: str | Mapping[str, Any], label: str | int | None = None) -> list[dict[str, Any]]:
        """A row for each token of the fills in a result, of the spans in `{"text", "spans"}`, or of a whole text.

        It has the generator's `probability` and, if there is a discriminator, its `discriminator` verdict and the
        `reward`, `return`, `baseline` and `advantage` that training would assign. Without one those are None.
        """
        with self._running():
            label = self.options({"label": label} if label is not None else {}).label
            return explain(self.filler, completed, self.filler.generator.config.label_id(label))

    def preprocess(self, inputs: Any, options: FillOptions, row: int = 0) -> Request:
        config = self.filler.generator.config
        # A dataset may have a label column that means nothing to this model.
        own = inputs.get("label") if isinstance(inputs, Mapping) and config.label_ids else None
        try:
            prompt = parse(inputs, None if options.blank_pattern is None else re.compile(options.blank_pattern))
            return Request(prompt, config.label_id(options.label or (None if own is None else label_name(own))))
        except ValueError as error:
            raise ValueError(f"Row {row}: {error}") from None

    def _forward(self, prompts: list[Request], options: FillOptions) -> list[Results]:
        with self._running():
            return self.filler.fill(prompts, options)

    def postprocess(self, results: Results, row: int = 0) -> Results:
        if not results:
            raise ValueError(
                f"Row {row}: no fill meets the rules. Ban fewer words or allow more tokens; "
                "if neither is set, the model's weights may not be finite."
            )
        return results

    def save_pretrained(self, save_directory: str | Path, **kwargs: Any) -> None:
        """The options that this pipeline was made with become the saved model's defaults."""
        # The inherited method would mark the folder as needing `trust_remote_code`.
        config = (self.model.generator if isinstance(self.model, MaskGANModel) else self.model).config
        before, options = config.fill_defaults, self.options({})
        names = (before.keys() | self._given.keys() | {"do_sample"}) - {"batch_size"}
        values = {name: getattr(options, name) for name in sorted(names)}
        config.fill_defaults = {name: getattr(value, "pattern", value) for name, value in values.items()}
        try:
            self.model.save_pretrained(save_directory, **kwargs)
        finally:
            config.fill_defaults = before
        self.tokenizer.save_pretrained(save_directory)

    def push_to_hub(self, repo_id: str, *, tags: list[str] | None = None, **settings: Any) -> Any:
        self.model.add_model_tags(tags or [])
        return upload(self, repo_id, **settings)

    def _sanitize_parameters(self, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        return {}, check(kwargs), {}

    def options(self, given: dict[str, Any]) -> FillOptions:
        """What a call with these options would run with."""
        options = FillOptions.resolve(self.filler.generator.config.fill_defaults, self._given | given)
        self.filler.generator.config.label_id(options.label)
        if options.num_candidates > 1 and not self.filler.has_discriminator:
            raise ValueError(
                "num_candidates needs a trained discriminator, and this model has none. "
                "Use the final model of a `maskgan train` run with discriminator steps, or drop num_candidates."
            )
        return options

    def _running(self) -> Any:
        if self.filler.model.training:
            self.filler.model.eval()
        return torch.inference_mode()

    def _stream(self, prompts: Iterator[Request], options: FillOptions, first_chunk: int) -> Iterator[Results]:
        """Chunks grow from `first_chunk`, so a stream answers at once and then runs at full speed."""
        row, most = 0, options.batch_size * _SORTED_BATCHES
        size = max(min(first_chunk, most), 1)
        while True:
            chunk, bad_row = [], None
            try:
                for prompt in islice(prompts, size):
                    chunk.append(prompt)
            except ValueError as error:
                bad_row = error  # the rows before it have been taken from the stream, so they are answered first
            for results in self._forward(chunk, options):
                yield self.postprocess(results, row)
                row += 1
            if bad_row:
                raise bad_row
            if len(chunk) < size:
                return
            size = min(size * 4, most)


def _is_dataset(inputs: Any) -> bool:
    """Of torch or of `datasets`, which is not imported for this."""
    return isinstance(inputs, torch.utils.data.Dataset) or hasattr(inputs, "column_names")


def as_filling_model(model: PreTrainedModel, tokenizer: Any) -> MaskGANModel | MaskGANGenerator:
    if isinstance(model, MaskGANModel | MaskGANGenerator):
        return model
    if isinstance(model, MaskGANPreTrainedModel):
        raise ValueError(f"A {type(model).__name__} cannot fill blanks. Load the generator or the whole model.")
    generator = MaskGANGenerator.from_backbone(model, tokenizer)
    if generator.backbone.needs_training:
        name = model.name_or_path or "NAME"
        raise ValueError(
            f"{model.name_or_path or 'This model'} has not learned to fill blanks. Teach it with "
            f"`maskgan train --backbone {name}`, or use a T5 model such as {DEFAULT_MODEL}, which needs no training."
        )
    generator.config.window_length = _PLAIN_WINDOW
    generator.config.end_id = tokenizer.eos_token_id  # in pretraining, this and no sentinel closed a text's last blank
    return generator.to(device=model.device)


class AutoModelForInfilling:
    """Loads a saved MaskGAN, or a plain checkpoint that could be its backbone."""

    @staticmethod
    def from_pretrained(name: str, **kwargs: Any) -> PreTrainedModel:
        config = kwargs.pop("config", None) or AutoConfig.from_pretrained(name)
        auto_class = AutoModel if config.model_type.startswith("maskgan") else pretrained_class(config)
        model = auto_class.from_pretrained(name, **kwargs)
        store_for_filling(model)
        return model


def register() -> None:
    default = {"model": (DEFAULT_MODEL, "main")}
    PIPELINE_REGISTRY.register_pipeline(TASK, TextInfillingPipeline, AutoModelForInfilling, default, "text")
