"""From texts to masked batches, for training loops of your own."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from .data.labels import cell_label
from .data.layouts import NO_TOKEN, Batch, Example
from .data.masks import Masker
from .data.own_blanks import OwnWindow, own_windows, read_blanked, whole_text
from .data.readability import Readability
from .data.vocabulary import Vocabulary
from .data.windows import cut
from .modeling import MaskGANModel
from .networks import MaskGANGenerator
from .saving import check_tokenizer, tokenizer_of


class MaskGANDataCollator:
    """Hides parts of texts, and lays them out as the keyword arguments of `model(**batch, stage=...)`.

    A row is a string, or a dict with a text column or `input_ids`, and may have blanks of its own. A long one gives
    one of its windows, at random. Masks follow torch's seed, also in a `DataLoader`'s workers. The settings mean what
    they do in `MaskGANTrainingArguments`. Length hints are off unless you give a `hint_rate`, and then also pass
    `length_hints=True` to `model.begin_stage`.
    """

    def __init__(
        self,
        model: MaskGANModel | MaskGANGenerator,
        tokenizer: PreTrainedTokenizerBase | None = None,
        *,
        mask_strategy: str = "mixed",
        mask_rate: float | Sequence[float] = (0.1, 0.5),
        mask_positions: Sequence[int] | None = None,
        hint_rate: float = 0.0,
        text_column: str = "text",
        label_column: str | None = None,
        spans_column: str | None = None,
    ) -> None:
        tokenizer = tokenizer_of(model) if tokenizer is None else tokenizer
        if tokenizer is None:
            raise ValueError("Pass the model's tokenizer too: MaskGANDataCollator(model, tokenizer).")
        check_tokenizer(model, tokenizer)
        generator = model.generator if isinstance(model, MaskGANModel) else model
        # It holds no weights, so a worker process gets a cheap copy.
        self.layout, self.vocabulary = generator.backbone.layout, Vocabulary(tokenizer, generator.config.reads_layout)
        self.vocabulary.check_fits(generator.config.vocab_size)
        self.readability = Readability(self.vocabulary)
        self.text_column, self.label_column, self.spans_column = text_column, label_column, spans_column
        rates = [mask_rate] if isinstance(mask_rate, int | float) else mask_rate
        self.masker = Masker(
            self.vocabulary,
            mask_strategy,
            rates=(rates[0], rates[-1]),
            positions=mask_positions or (),
            hint_rate=hint_rate if generator.config.hint_ids else 0.0,
            max_blanks=self.layout.max_blanks,
        )

    def __call__(self, rows: Sequence[str | Mapping[str, Any]]) -> dict[str, Tensor]:
        if isinstance(rows, str | Mapping) or not len(rows):
            raise ValueError(f"The collator takes a list of texts or rows, not {rows!r:.60}.")
        random = Random(int(torch.randint(2**62, ())))
        examples = []
        for number, row in enumerate(rows):
            cells = {self.text_column: row} if isinstance(row, str) else dict(row)
            place = f"Row {number} of the batch"
            tokens, edges = random.choice(self._windows(cells, place))
            example = self.masker(tokens, random, edges)
            examples.append(example._replace(label=self._label(cells, place)))
        return self.collate(examples)

    def collate(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        """The batch for texts whose blanks are already chosen."""
        return self.layout.batch(examples)._asdict()

    def decode(self, batch: Batch | Mapping[str, Tensor], marks: tuple[str, str] = ("", "")) -> list[str]:
        """The text of each row of a batch, such as `model.sample(**batch).filled`, with `marks` around each fill."""
        examples = self.layout.examples(Batch(**batch) if isinstance(batch, Mapping) else batch)
        texts = []
        for example in examples:
            text = self.vocabulary.decode(example.kept[0])
            for fill, kept in zip(example.fills, example.kept[1:]):
                written = self.vocabulary.decode(fill)
                space = " " if written.startswith(" ") else ""
                text += f"{space}{marks[0]}{written.removeprefix(' ')}{marks[1]}{self.vocabulary.decode(kept)}"
            texts.append(text.strip())
        return texts

    def _windows(self, row: dict[str, Any], place: str) -> list[OwnWindow]:
        config = self.layout.config
        length = config.window_length
        if "input_ids" in row:
            tokens = [token for token in map(int, row["input_ids"]) if token not in config.reserved_ids]
            windows = [tokens[start : start + length] for start in range(0, len(tokens), length)]
        else:
            blanked = read_blanked(row, self.text_column, self.spans_column, place)
            self.readability.check_context(blanked.text)
            if blanked.spans:
                return own_windows(blanked, self.vocabulary, length, self.layout.max_blanks, place)
            windows = cut([whole_text(blanked)], self.vocabulary, length, "sentences")
        if not windows:
            raise ValueError(f"{place} holds no text. Leave empty rows out of the dataset.")
        return [OwnWindow(tokens, []) for tokens in windows]

    def _label(self, row: dict[str, Any], place: str) -> int:
        if self.label_column is None:
            return NO_TOKEN
        return self.layout.config.label_id(cell_label(row, self.label_column, place))
