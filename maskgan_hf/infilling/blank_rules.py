"""The rules for each blank of a window: its form, what the user has ruled out, and its prices."""

import math

import regex

from ..data.syntax import MAX_WORDS, Blank
from ..data.vocabulary import UNSPACED, UNSPACED_STOPS
from ..decoding.beams import Rules
from ..decoding.patterns import PatternForm, Patterns
from ..decoding.prices import Prices
from ..decoding.rules import STOPS, Form
from ..decoding.wording import Wording, ban
from .constraints import as_patterns, is_steered
from .options import FillOptions
from .places import Kind, Place
from .windows import Window, Windower

_STRETCHED_WORDS = 8
_PRETRAINED_CAP = 64  # tokens; a model that learned only short blanks has lost the thread long before
# A model that ends its own fills would end a sentence as soon as it may. This share of the usual words is the least.
_SHORTEST_SENTENCE = 0.75
_WORDS_FOR_TWO_SENTENCES = 12
_UNSPACED = regex.compile(f"[{UNSPACED}{UNSPACED_STOPS}]")


class RuleMaker:
    def __init__(self, windower: Windower, patterns: Patterns, options: FillOptions) -> None:
        self.windower, self.planner, self.vocabulary = windower, windower.planner, windower.vocabulary
        self.patterns, self.options = patterns, options
        self.multiline = options.multiline and self.vocabulary.keeps_layout

    def rules(self, window: Window) -> list[Rules]:
        rules = []
        for index, (blank, place) in enumerate(zip(window.text.blanks, window.places)):
            old = blank.text if self.options.must_change and blank.text else None
            banned = ban(blank.bad_words, tuple(self.vocabulary.special_spellings))
            wording = Wording(banned, window.begun if index == 0 else "", old, place.separator)
            if is_steered(blank):
                form = self.pattern_form(blank, place, window.leads[index], len(window.places))
                rules.append(Rules(form, wording._replace(separator="", pattern=blank.pattern), Prices(waived=True)))
            else:
                usual = self._form(window, index)
                rules.append(Rules(usual, wording, self._prices(window, index, usual)))
        return rules

    def pattern_form(self, blank: Blank, place: Place, lead: bool, joint_blanks: int = 1) -> PatternForm:
        """The pattern and the blank's length alone decide what its fill may be. One that cannot be met is an error."""
        name = f"the pattern {blank.pattern!r:.60}" if blank.pattern else f"force_words {list(blank.force_words)!r:.60}"
        longest = self.windower.length
        if max(blank.min_words, blank.tokens or 0) > longest:
            raise ValueError(f"a blank with {name} must fit in this model's window of {longest} tokens. Split it.")
        most_words = blank.max_words and min(blank.max_words, longest)
        try:
            automaton = self.patterns.automaton(as_patterns(blank), blank.min_words, most_words, self.multiline, lead)
        except ValueError as error:
            raise ValueError(f"{name} {error}") from None
        stated = blank.tokens or (None if blank.min_words == blank.max_words else self.options.max_new_tokens)
        lengths = [
            count for count in automaton.lengths(min(stated or longest, longest)) if count >= (blank.tokens or 1)
        ]
        if not lengths:
            raise ValueError(
                f"no fill can meet {name}: not with this model's tokens, the blank's other rules and at most "
                f"{min(stated or longest, longest)} tokens. A fill has single spaces and none at its ends, and line "
                "breaks only with multiline=True and a model that reads them."
            )
        cap = stated or max(self._cap(blank, place, joint_blanks), min(2 * lengths[0], longest))
        return PatternForm(automaton, lengths[0], max(count for count in lengths if count <= cap))

    def _prices(self, window: Window, index: int, form: Form) -> Prices:
        blank, place = window.text.blanks[index], window.places[index]
        if not place.is_prose:
            return Prices(waived=True)
        prices = Prices.around(
            window.text.kept,
            index,
            wants_capital=self.vocabulary.cased and window.wants_capital(index),
            stretched=self.planner.only_pretrained and blank.min_words >= _STRETCHED_WORDS,
        )
        if place.kind is Kind.SENTENCE and self.planner.layout.chooses_length:
            return prices._replace(sentence_words=min(form.min_words, _WORDS_FOR_TWO_SENTENCES))
        return prices

    def _form(self, window: Window, index: int) -> Form:
        vocabulary, blanks = self.vocabulary, window.text.blanks
        blank, lead, place = blanks[index], window.leads[index], window.places[index]
        left, right = window.text.kept[index][-1:], window.text.kept[index + 1][:1]
        # Where two blanks touch, each one's neighbour is the other's fill.
        letter_on_left = left.isalnum() or (not left and index > 0)
        letter_on_right = right.isalnum() or (not right and index < len(blanks) - 1)
        unbroken = (letter_on_left and letter_on_right) or bool(_UNSPACED.search(left + right))
        one_word = unbroken and not (vocabulary.whole_words and blank.tokens)
        # So many tokens inside a string can be anything, such as "(=O", and so can code.
        wordy = (lead or not blank.tokens) and place.kind is not Kind.CODE
        if place.kind is Kind.ITEM:
            right = "."  # so that the fill does not bring one
        form = Form(
            min_words=blank.min_words,
            max_words=blank.max_words or (blank.min_words if one_word else MAX_WORDS),
            min_tokens=blank.tokens or 1,
            max_tokens=blank.tokens or self._cap(blank, place, len(blanks)),
            lead=lead,
            starts_text=window.starts_text and index == 0,
            needs_letter=wordy,
            prose=wordy and place.is_prose and not vocabulary.whole_words,
            counts_words=blank.max_words is not None or blank.min_words > 1,
            next_stop=right if wordy and right in STOPS else "",
            word_cost=1 if vocabulary.space_leads else 2,
            whole_words=vocabulary.whole_words,
            splits_punctuation=vocabulary.splits_punctuation,
            multiline=self.multiline and place.kind is not Kind.CELL,
        )
        return self._as_sentence(form, place) if place.ends_sentence and vocabulary.has_full_stop else form

    def _as_sentence(self, form: Form, place: Place) -> Form:
        """As far as the cap on tokens leaves room."""
        ending = form._replace(ends_sentence=True)
        if self.planner.layout.chooses_length:
            words = min(math.ceil(_SHORTEST_SENTENCE * place.words), form.max_words)
            long_enough = ending._replace(min_words=max(words, form.min_words))
            if long_enough.fewest_tokens <= form.max_tokens:
                return long_enough
        return ending if ending.fewest_tokens <= form.max_tokens else form

    def _cap(self, blank: Blank, place: Place, joint_blanks: int) -> int:
        """The most tokens for a blank. A window's fills together must stay within the model's positions."""
        length, expected = self.windower.length, self.planner.expected_tokens(blank, place)
        usual = min(length // 2, _PRETRAINED_CAP) if self.planner.only_pretrained else length // 2
        asked = self.options.max_new_tokens or max(usual, min(2 * expected, length), 2)
        cap = max(min(asked, self.planner.layout.longest_fills // joint_blanks), 1)
        if blank.min_words == blank.max_words or (blank.max_words and self.options.max_new_tokens is None):
            return max(cap, 2 * expected + 4)  # stated words come before the cap
        word_cost = 1 if self.vocabulary.space_leads else 2
        return max(cap, 1 + (blank.min_words - 1) * word_cost)
