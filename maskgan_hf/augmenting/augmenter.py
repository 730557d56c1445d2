"""Variants of rows, a batch at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, islice, pairwise
from random import Random
from typing import Any, NamedTuple

from ..data.columns import Row, find_column
from ..data.files import cell_text
from ..data.labels import cell_label
from ..data.readability import Readability
from ..data.syntax import MAX_BLANKS, Blank, Prompt
from ..infilling.filler import Request
from ..infilling.options import MAX_ALTERNATIVES
from ..infilling.pipeline import TextInfillingPipeline
from .annotations import Annotations
from .offsets import Edit, Span, apply, edited
from .selection import CONTRACTED, NEGATIONS, Selector, pick

SOURCE, EDITS = "source_row", "edits"
_ROWS_AT_ONCE, _CHARACTERS_AT_ONCE = 256, 200_000


@dataclass
class Tally:
    rows: int = 0
    variants: int = 0
    short: int = 0  # rows that got fewer variants than asked
    empty: int = 0
    span_columns: set[str] = field(default_factory=set)

    def __str__(self) -> str:
        text = f"{self.variants:,} variants of {self.rows:,} rows. Rows with fewer variants than asked: {self.short:,}"
        text += f", of which {self.empty:,} have no text." if self.empty else "."
        if self.span_columns:
            text += f" Offsets were moved in: {', '.join(sorted(self.span_columns))}."
        return text


@dataclass
class Source:
    """A row, and what has been made of it."""

    number: int
    row: Row
    text: str
    text_column: str
    span_columns: list[str]
    words: list[Span]
    wanted: float
    label: int
    verdict: Any = None  # the classifier's, of the text as it was
    variants: dict[str, list[Edit]] = field(default_factory=dict)

    def variant(self, edits: list[Edit], row: Row | None = None) -> Row:
        """The row after these edits. Each edit is listed with its place in the new text and in the old."""
        shifts = accumulate((len(edit.new) - len(edit.old) for edit in edits), initial=0)
        listed = [
            {"old": old, "new": new, "start": start + shift, "end": start + shift + len(new), "source_start": start}
            for (start, _, old, new), shift in zip(edits, shifts)
        ]
        variant = edited(self.row if row is None else row, self.span_columns, self.text_column, edits)
        return variant | {SOURCE: self.number, EDITS: listed}


class Draft(NamedTuple):
    """A variant that has yet to pass the filter and the classifier."""

    source: Source
    text: str
    edits: list[Edit]


class Augmenter:
    """`maskgan_hf.augment` explains the settings."""

    def __init__(
        self,
        pipeline: TextInfillingPipeline,
        *,
        text_column: str = "text",
        label_column: str | None = None,
        num_augmentations: int = 1,
        rate: float = 0.15,
        protect: Any = None,
        span_columns: Sequence[str] | None = None,
        keep_negations: bool = True,
        classifier: Callable[..., Sequence[Any]] | None = None,
        filter: Callable[[str, str], bool] | None = None,
        max_attempts: int = 5,
        seed: int = 0,
        **options: Any,
    ) -> None:
        if not isinstance(pipeline, TextInfillingPipeline):
            raise TypeError(f"augment needs a pipeline('text-infilling', ...), not a {type(pipeline).__name__}.")
        for name, count in (("num_augmentations", num_augmentations), ("max_attempts", max_attempts)):
            if not (isinstance(count, int) and 1 <= count <= MAX_ALTERNATIVES):
                raise ValueError(f"{name} is {count!r}; it must be from 1 to the limit of {MAX_ALTERNATIVES:,}.")
        self.pipeline, self.text_column, self.label_column = pipeline, text_column, label_column
        self.annotations = Annotations(span_columns)
        self.count, self.max_attempts, self.seed = num_augmentations, max_attempts, seed
        self.selector, self.classifier, self.filter = Selector(rate, protect, keep_negations), classifier, filter
        negations = [*NEGATIONS, *CONTRACTED] if keep_negations else []
        self.options = {"do_sample": True, "num_beams": 1, "top_k": 10, **options, "must_change": True}
        self.options |= {"num_return_sequences": 1, "bad_words": [*(options.get("bad_words") or ()), *negations]}
        self.label = pipeline.options(self.options).label  # a bad option is an error now, not after reading the data
        self.readability = Readability(pipeline.filler.vocabulary)
        self.tally = Tally()

    def __call__(self, rows: Iterable[tuple[str, Row]], first: int = 0) -> Iterator[Source]:
        """Each row with its variants, which depend on its number and not on its batch."""
        numbered = enumerate(rows, first)
        while sources := self._next_sources(numbered):
            self._vary([source for source in sources if source.words])
            for source in sources:
                self.tally.rows += 1
                self.tally.variants += len(source.variants)
                self.tally.short += len(source.variants) < self.count
                self.tally.empty += not source.text.strip()
                yield source

    def check(self, rows: Iterable[tuple[str, Row]]) -> None:
        for place, row in rows:
            self._source(0, place, row)

    def _next_sources(self, numbered: Iterator[tuple[int, tuple[str, Row]]]) -> list[Source]:
        sources, size = [], 0
        for number, (place, row) in islice(numbered, _ROWS_AT_ONCE):
            sources.append(self._source(number, place, row))
            size += len(sources[-1].text)
            if size > _CHARACTERS_AT_ONCE:
                break
        return sources

    def _source(self, number: int, place: str, row: Row) -> Source:
        text, config = cell_text(row, self.text_column, place), self.pipeline.filler.generator.config
        if taken := sorted(row.keys() & {SOURCE, EDITS}):
            raise ValueError(f"{place} already has a column {taken[0]}, which augment adds. Rename or drop it.")
        if not text.strip():
            return Source(number, row, text, self.text_column, [], [], 0, config.label_id(None))
        column = find_column(row, self.text_column, place)
        label = cell_label(row, self.label_column, place) if self.label_column else self.label
        try:
            self.readability.check_context(text)
            spans = self.annotations.of(row, column)
            words, wanted = self.selector.free_words(text, chain(*spans.values()))
            if wanted >= MAX_BLANKS:
                raise ValueError(f"it would have more blanks than the limit of {MAX_BLANKS:,}. Split it into rows.")
            token = config.label_id(label if config.label_ids else None)
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None
        self.tally.span_columns |= spans.keys()
        return Source(number, row, text, column, list(spans), words, wanted, token)

    def _vary(self, sources: list[Source]) -> None:
        for source, verdict in zip(sources, self._classify([source.text for source in sources])):
            source.verdict = verdict
        for attempt in range(self.count * self.max_attempts):
            sources = [source for source in sources if len(source.variants) < self.count]
            if not sources:
                return
            drafts = [draft for draft in self._drafts(sources, attempt) if draft.text not in draft.source.variants]
            if self.filter:
                drafts = [draft for draft in drafts if self.filter(draft.source.text, draft.text)]
            for draft, verdict in zip(drafts, self._classify([draft.text for draft in drafts])):
                if verdict == draft.source.verdict:
                    draft.source.variants[draft.text] = draft.edits

    def _drafts(self, sources: list[Source], attempt: int) -> Iterator[Draft]:
        picks = [
            pick(source.words, source.wanted, Random(f"{self.seed} {source.number} {attempt}")) for source in sources
        ]
        requests = [Request(_prompt(source.text, spans), source.label) for source, spans in zip(sources, picks)]
        seed = Random(f"{self.seed} {attempt}").getrandbits(62)
        for source, spans, results in zip(sources, picks, self.pipeline.attempt(requests, **self.options, seed=seed)):
            fills = [fill["text"] for result in results for fill in result["fills"]]
            edits = [Edit(start, end, source.text[start:end], fill) for (start, end), fill in zip(spans, fills)]
            edits = [edit for edit in edits if edit.old != edit.new]
            if edits:
                yield Draft(source, apply(source.text, edits), edits)

    def _classify(self, texts: list[str]) -> Sequence[Any]:
        if self.classifier is None or not texts:
            return [None] * len(texts)
        settings = {"truncation": True, "batch_size": 32} if hasattr(self.classifier, "tokenizer") else {}
        verdicts = [row["label"] if isinstance(row, dict) else row for row in self.classifier(texts, **settings)]
        if len(verdicts) != len(texts):
            raise ValueError(f"The classifier gave {len(verdicts)} labels for {len(texts)} texts.")
        return verdicts


def _prompt(text: str, spans: list[Span]) -> Prompt:
    """A word for a word. Prompts are built here, so nothing in a user's text is taken for a marker."""
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    parts = [text[start:end] for start, end in pairwise(edges)]
    return Prompt(parts[::2], [Blank(1, 1, text=word) for word in parts[1::2]])
