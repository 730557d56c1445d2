"""A row of input as a request: parsed, with its own options, and refused if it cannot be answered rightly."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ..data.labels import label_name
from ..data.readability import Readability
from ..data.syntax import Blank, Prompt, parse
from ..decoding.wording import ban
from .blank_rules import RuleMaker
from .constraints import CONSTRAINTS, alike_by_name, constrained, is_steered, settled
from .filler import Filler, Request
from .framing import forced_words
from .options import FillOptions, check
from .places import Place

MAX_RESULT_CHARACTERS = 250_000_000  # in all the results of one prompt
_NEARBY_CHARACTERS = 200


class ReadRow(NamedTuple):
    request: Request
    candidates: tuple[str, ...] = ()  # its own, which take the place of the call's


class RowReader:
    def __init__(self, filler: Filler) -> None:
        self.filler, self.readability = filler, Readability(filler.vocabulary)

    def read(self, row: Any, options: FillOptions) -> ReadRow:
        prompt = parse(row, options.marker)
        cells = row if isinstance(row, Mapping) else {}
        own = _own_options(cells)
        prompt = _with_options_of_blanks(prompt, _plain(cells.get("blanks")))
        of_row = {name: value for name, value in own.items() if name != "candidates"}
        prompt = prompt._replace(blanks=[constrained(blank, of_row) for blank in alike_by_name(prompt.blanks)])
        self._check_size(prompt, max(options.num_return_sequences, len(own.get("candidates", ()))))
        self._check_readable(prompt)
        with_own = replace(options, candidates=own.get("candidates", options.candidates))
        self._check_blanks(settled(prompt, with_own), options)
        if "candidates" in own and options.num_candidates > 1:
            raise ValueError("it has candidates to rank, and num_candidates chooses among samples. Drop one.")

        config, label = self.filler.generator.config, options.label
        # A dataset may have a label column that means nothing to this model.
        if label is None and config.label_ids and cells.get("label") is not None:
            label = label_name(cells["label"])
        return ReadRow(Request(prompt, config.label_id(label)), tuple(own.get("candidates", ())))

    def check_candidates(self, candidates: Iterable[str], kind: str = "candidate") -> None:
        window = self.filler.windower.length
        for phrase in candidates:
            tokens = len(self.filler.vocabulary.encode(phrase))
            if tokens > window:
                raise ValueError(f"the {kind} {phrase!r:.40} has {tokens:,} tokens, and this model's windows {window}.")
            self.readability.check_candidate(phrase)

    def _check_blanks(self, prompt: Prompt, options: FillOptions) -> None:
        """Rules that cannot be met are an error now, and not after a search."""
        for candidates in {blank.candidates for blank in prompt.blanks}:
            self.check_candidates(candidates)
        filler, checked = self.filler, set()
        for index, blank in enumerate(prompt.blanks):
            if not (blank.pattern or blank.force_words) or blank.candidates:
                continue
            lead = filler.planner.leads(prompt.kept[index], first=index == 0)
            if (blank, lead) in checked:
                continue
            checked.add((blank, lead))
            self._check_forced_words(blank)
            if is_steered(blank):
                RuleMaker(filler.windower, filler.searcher.patterns, options).pattern_form(blank, Place(), lead)

    def _check_forced_words(self, blank: Blank) -> None:
        self.check_candidates(blank.force_words, "forced phrase")
        if blank.max_words and forced_words(blank) > blank.max_words:
            raise ValueError(f"force_words has {forced_words(blank)} words, and a blank at most {blank.max_words}.")
        banned = ban(blank.bad_words, tuple(self.filler.vocabulary.special_spellings))
        for phrase in blank.force_words:
            if banned and banned.search(phrase):
                raise ValueError(f"force_words has {phrase!r:.40}, which is one of bad_words or a special token.")

    def _check_size(self, prompt: Prompt, results: int) -> None:
        characters = sum(map(len, prompt.kept))
        if characters * results > MAX_RESULT_CHARACTERS:
            raise ValueError(
                f"{results:,} results of {characters:,} characters each are over the limit of "
                f"{MAX_RESULT_CHARACTERS:,} in all. Ask for fewer, or give only the text near the blanks."
            )

    def _check_readable(self, prompt: Prompt) -> None:
        """Each stretch of text with blanks in it is judged as a whole, and text far from any blank is not judged."""
        stretch = [prompt.kept[0][-_NEARBY_CHARACTERS:]]
        for number, text in enumerate(prompt.kept[1:], 1):
            stretch.append(text[:_NEARBY_CHARACTERS])
            next_blank_is_far = number == len(prompt.blanks) or len(text) > _NEARBY_CHARACTERS
            if next_blank_is_far or sum(map(len, stretch)) > 2 * _NEARBY_CHARACTERS:
                self.readability.check_context(" ".join(stretch))
                stretch = [text[-_NEARBY_CHARACTERS:]]


def _own_options(cells: Mapping[str, Any]) -> dict[str, Any]:
    return check({name: _plain(cells.get(name)) for name in CONSTRAINTS})


def _with_options_of_blanks(prompt: Prompt, cell: Any) -> Prompt:
    """`cell` is a row's `blanks`: for each blank in order, its options or None."""
    if cell is None:
        return prompt
    if not isinstance(cell, list | tuple) or not all(own is None or isinstance(own, Mapping) for own in cell):
        raise ValueError(
            f'blanks is {cell!r:.60}; it must be a list of dicts, such as [{{"pattern": "[0-9]+"}}, {{}}].'
        )
    if len(cell) != len(prompt.blanks):
        raise ValueError(
            f"blanks has options for {len(cell)}, and the text has {len(prompt.blanks)}. Write {{}} for none."
        )
    blanks = []
    for number, (blank, own) in enumerate(zip(prompt.blanks, cell)):
        if unknown := sorted(set(own or ()) - set(CONSTRAINTS)):
            raise ValueError(f"blank {number} has no option {unknown[0]!r}. Its options are {', '.join(CONSTRAINTS)}.")
        try:
            blanks.append(constrained(blank, _own_options(own or {})))
        except ValueError as error:
            raise ValueError(f"blank {number}: {error}") from None
    return prompt._replace(blanks=blanks)


def _plain(cell: Any) -> Any:
    """None for an empty cell. A DataFrame may hold a list as an array."""
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    return None if cell in ([], (), "") else cell
