"""`pipeline("text-infilling")`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import torch
from transformers import AutoTokenizer, Pipeline, PreTrainedModel, PreTrainedTokenizerBase
from transformers.pipelines import PIPELINE_REGISTRY

from ..backbones import check_one_device, in_int8
from ..data.frames import frame_rows, is_frame
from ..data.labels import class_names, with_class_names
from ..loading import ModelLoader
from ..modeling import MaskGANModel
from ..saving import check_tokenizer, tokenizer_of
from .drafts import Result
from .eval_mode import EvalMode
from .explain import explain
from .filler import Filler, Request
from .options import FillOptions, check
from .plain import DEFAULT_MODEL, as_filling_model, with_discriminator
from .rows import ReadRow, RowReader

TASK = "text-infilling"

_SORTED_BATCHES = 16  # prompts are sorted by length within this many batches
_SETUP = ("task", "device", "binary_output", "dtype", "torch_dtype", "args_parser", "num_workers")


class TextInfillingPipeline(Pipeline):
    """Fills the blanks in text and leaves the rest as it is. docs/pipeline.md has the syntax and the options.

    ```python
    fill = pipeline("text-infilling", model="google-t5/t5-small")
    fill("The <blank:1> was <blank>.", num_return_sequences=3)
    ```
    """

    # A model is loaded with its own tokenizer, from the same revision.
    _load_tokenizer = False
    _load_processor = _load_image_processor = _load_video_processor = _load_feature_extractor = False

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase | str | Path | None = None,
        int8: bool = False,
        discriminator: str | Path | torch.nn.Module | Literal[False] | None = None,
        **kwargs: Any,
    ) -> None:
        check_one_device(model)
        if isinstance(tokenizer, str | Path):
            tokenizer = AutoTokenizer.from_pretrained(tokenizer)
        if tokenizer is None:
            tokenizer = tokenizer_of(model)
        if tokenizer is None:
            raise ValueError("Pass the model's tokenizer too: pipeline(..., tokenizer=tokenizer).")
        check_tokenizer(model, tokenizer)
        setup = {name: kwargs.pop(name) for name in _SETUP if name in kwargs}
        filling = as_filling_model(model, tokenizer)
        if discriminator is False:
            kwargs.setdefault("discriminator_weight", 0.0)
        elif discriminator is not None:
            filling = with_discriminator(filling, discriminator, tokenizer)
        super().__init__(filling, tokenizer, **{"task": TASK, **setup})
        self._callers_model, self._int8, self._defaults = model, int8, check(kwargs)
        self._prepare()
        self.options({})

    def __call__(self, inputs: Any, **kwargs: Any) -> Any:
        """A prompt gives a list of results, best first, and a list of prompts a list of such lists.

        A dataset or a generator gives an iterator of them, which reads ahead only a little.
        """
        options = self.options(kwargs)
        if is_frame(inputs):
            inputs = frame_rows(inputs)
        if isinstance(inputs, str | bytes | Mapping) or not (isinstance(inputs, Iterable) or _is_dataset(inputs)):
            (results,) = self._forward([self.preprocess(inputs, options)], kwargs)
            return self.postprocess(results)

        rows = (self.preprocess(row, options, number) for number, row in enumerate(_each_row(inputs)))
        if _is_dataset(inputs) or not isinstance(inputs, Sized):
            return self._stream(rows, kwargs, first_chunk=1)
        # Read them all first, so that a bad row is reported before any work is done.
        return list(self._stream(iter(list(rows)), kwargs, first_chunk=len(inputs)))

    def preprocess(self, inputs: Any, options: FillOptions, number: int = 0) -> ReadRow:
        try:
            return self._reader.read(inputs, options)
        except ValueError as error:
            raise type(error)(f"Row {number}: {error}") from None

    def _forward(self, rows: list[ReadRow], given: dict[str, Any]) -> list[list[Result]]:
        """Rows are filled together unless they have candidates of their own."""
        by_candidates = defaultdict(list)
        for number, row in enumerate(rows):
            by_candidates[row.candidates].append(number)
        results: dict[int, list[Result]] = {}
        for candidates, numbers in by_candidates.items():
            own = {"candidates": candidates} if candidates else {}
            results |= zip(numbers, self.attempt([rows[number].request for number in numbers], **given | own))
        return [results[number] for number in range(len(rows))]

    def postprocess(self, results: list[Result], number: int = 0) -> list[Result]:
        if not results:
            raise ValueError(
                f"Row {number}: no fill meets the rules. Ban fewer words, give more candidates or allow more tokens; "
                "if none of those is set, the model's weights may not be finite."
            )
        return results

    def check(self, row: Any, **kwargs: Any) -> None:
        """Raise the error that a call on this row would, and do no work."""
        self._reader.read(row, self.options(kwargs))

    def attempt(self, requests: list[Request], **kwargs: Any) -> list[list[Result]]:
        """As a call on prompts that are already parsed, except that one whose rules cannot be met has no result."""
        with self._running():
            return self.filler.fill(requests, self.options(kwargs))

    def explain(self, completed: str | Mapping[str, Any], label: str | int | None = None) -> list[dict[str, Any]]:
        """A row for each token of the fills in a result, of the spans in `{"text", "spans"}`, or of a whole text.

        It has the generator's `probability` and, if there is a discriminator, its `discriminator` verdict and the
        `reward`, `return`, `baseline` and `advantage` that training would assign. Without one those are None,
        and so are the last two until the critic has been trained.
        """
        options = self.options({} if label is None else {"label": label})
        with self._running():
            return explain(self.filler, completed, self.filler.generator.config.label_id(options.label))

    def options(self, given: dict[str, Any]) -> FillOptions:
        """What a call with these options would run with."""
        options = self.filler.options(self._defaults | given)
        self.filler.generator.config.label_id(options.label)  # refuses one that the model does not know
        self._reader.check_candidates(options.candidates or ())
        return options

    def save_pretrained(self, save_directory: str | Path, **kwargs: Any) -> None:
        """The options that this pipeline was made with become the saved model's defaults."""
        # The inherited method would mark the folder as needing `trust_remote_code`.
        with self._defaults_in_config():
            self.model.save_pretrained(save_directory, tokenizer=self.tokenizer, **kwargs)

    def push_to_hub(self, repo_id: str, **settings: Any) -> Any:
        with self._defaults_in_config():
            return self.model.push_to_hub(repo_id, tokenizer=self.tokenizer, **settings)

    def __getstate__(self) -> dict[str, Any]:
        """What `_prepare` makes is full of caches, so it is made anew."""
        return {name: value for name, value in vars(self).items() if name not in ("filler", "_reader", "_eval_mode")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        self._prepare()

    def _sanitize_parameters(self, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        return {}, check(kwargs), {}

    def _prepare(self) -> None:
        self.filler = Filler(in_int8(self.model) if self._int8 else self.model, self.tokenizer)
        self._reader, self._eval_mode = RowReader(self.filler), EvalMode(self.filler.model)
        self._callers_place = _place(self._callers_model)

    @contextmanager
    def _running(self) -> Iterator[None]:
        if _place(self._callers_model) != self._callers_place:  # the caller has moved the model since
            if self.model is not self._callers_model:  # the generator around it has weights of its own
                self.model.to(*_place(self._callers_model))
            self._prepare()
        self.device = self.model.device
        with self._eval_mode.held(), torch.inference_mode():
            yield

    @contextmanager
    def _defaults_in_config(self) -> Iterator[None]:
        generator = self.model.generator if isinstance(self.model, MaskGANModel) else self.model
        config = generator.config
        before = config.fill_defaults, config.beams_are_set
        options = FillOptions.resolve(config.fill_defaults, self._defaults)  # without what a discriminator adds
        names = (config.fill_defaults.keys() | self._defaults.keys() | {"do_sample"}) - {"batch_size"}
        values = {name: getattr(options, name) for name in sorted(names)}
        config.fill_defaults = {name: getattr(value, "pattern", value) for name, value in values.items()}
        config.beams_are_set |= "num_beams" in self._defaults
        try:
            yield
        finally:
            config.fill_defaults, config.beams_are_set = before

    def _stream(self, rows: Iterator[ReadRow], given: dict[str, Any], first_chunk: int) -> Iterator[list[Result]]:
        """Chunks grow from `first_chunk`, so a stream answers at once and then runs at full speed."""
        number, largest = 0, self.options(given).batch_size * _SORTED_BATCHES
        size = max(min(first_chunk, largest), 1)
        while True:
            chunk, bad_row = [], None
            try:
                for row in islice(rows, size):
                    chunk.append(row)
            except ValueError as error:
                bad_row = error  # the rows before it have been taken from the stream, so they are answered first
            for results in self._forward(chunk, given):
                yield self.postprocess(results, number)
                number += 1
            if bad_row:
                raise bad_row
            if len(chunk) < size:
                return
            size = min(size * 4, largest)


def _place(model: PreTrainedModel) -> tuple[torch.device, torch.dtype]:
    return model.device, model.dtype


def _is_dataset(inputs: Any) -> bool:
    """Of torch or of `datasets`, which is not imported for this."""
    return isinstance(inputs, torch.utils.data.Dataset) or hasattr(inputs, "column_names")


def _each_row(inputs: Any) -> Iterator[Any]:
    """With each `ClassLabel` as its name."""
    classes = class_names(inputs)
    rows = inputs if isinstance(inputs, Iterable) else (inputs[number] for number in range(len(inputs)))
    for row in rows:
        yield with_class_names(row, classes) if classes else row


def register() -> None:
    default = {"model": (DEFAULT_MODEL, "main")}
    PIPELINE_REGISTRY.register_pipeline(TASK, TextInfillingPipeline, ModelLoader, default, "text")
