"""From the blanks that a user wrote to the blanks that a model is asked, which are called *parts*, and back.

A model that ends blanks itself has never seen two side by side, nor one much longer than it was trained on. Asked for
those, it writes debris. So neighbouring blanks are asked as one, and a long blank is asked a few words at a time.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from statistics import median_low
from typing import NamedTuple

import regex

from ..data.layouts import Layout
from ..data.syntax import Blank, Prompt
from ..data.vocabulary import WORD_CHARACTER, Vocabulary
from .constraints import is_steered
from .places import Kind, Place, count_words, over_lines, places_of

MAX_JOINT_BLANKS = 8
CHARACTERS_PER_TOKEN = 16  # an upper bound, so that no more of a long document is tokenised than a window can use
_STOP = regex.compile("[,.;:!?]+")
_WORD_AND_STOP = regex.compile(rf"{WORD_CHARACTER.pattern}(?<!\d){_STOP.pattern}\Z")  # but not the "3." of "3.5"
_LONGEST_STOP = 4  # characters, with the letter before it
_CLOSE_WORDS = 2  # blanks with fewer between them
_USUAL_WORDS = 2  # in a blank of no stated length
# T5's pretraining hides three tokens at a time on average. Far beyond that, it loses the thread.
_PRETRAINED_LONGEST, _PRETRAINED_PART = 20, 12  # words


class Answer(NamedTuple):
    """What a model wrote for a part, or what that makes of a blank."""

    text: str
    log_score: float
    capped: bool = False  # whether the cap on tokens ended it
    price: float = 0.0  # what `log_score` has paid for doubtful words
    evidence: float = 0.0  # the discriminator's, which `log_score` holds times its weight
    rivals: tuple[tuple[str, float], ...] = ()  # the blank's candidates, each with its probability among them


class Group(NamedTuple):
    """Neighbouring blanks of the prompt, usually just one, and the parts that they are asked as."""

    blanks: range
    parts: range


class Plan(NamedTuple):
    prompt: Prompt
    parts: Prompt
    places: list[Place]  # of each part
    groups: list[Group]
    windows: list[range]  # of parts that are filled jointly, in reading order
    continuing: frozenset[int]  # the parts that go on with the same blank as the part before them
    margins: list[tuple[str, str]]  # the spaces that each blank's fill must bring, where the prompt has none
    shown: list[range]  # each window's parts, and any later ones that the model sees hidden beside them

    def gather(self, answers: Sequence[Answer]) -> list[Answer]:
        """From an answer for each part to one for each of the prompt's blanks."""
        gathered = []
        for blanks, parts in self.groups:
            text = answers[parts.start].text
            for part in parts[1:]:
                text += self.parts.kept[part] + answers[part].text
            own = [answers[part] for part in parts]
            log_score, evidence = sum(answer.log_score for answer in own), sum(answer.evidence for answer in own)
            whole = own[-1]._replace(text=text, log_score=log_score, evidence=evidence)
            gathered += _share_out(whole, self.prompt.blanks[blanks.start : blanks.stop])
        return [
            answer._replace(text=left + answer.text + right) for answer, (left, right) in zip(gathered, self.margins)
        ]


class Planner:
    def __init__(self, vocabulary: Vocabulary, layout: Layout) -> None:
        self.vocabulary, self.layout = vocabulary, layout

    def plan(self, prompt: Prompt, *, merge: bool, multiline: bool = False) -> Plan:
        """For fills that the model is to write. Without `merge`, no part is of several blanks."""
        places = places_of(prompt, self.vocabulary)
        if multiline and self.vocabulary.keeps_layout:
            merge = False  # sharing words out would lose the line breaks
            places = [over_lines(prompt, index, place) for index, place in enumerate(places)]
        margins, kept = self._spaced(prompt, places)
        part_kept, part_places, groups = [kept[0]], [], []
        parts: list[Blank] = []
        for blanks in self._neighbours(Prompt(kept, prompt.blanks), places, merge):
            lead = self.leads(kept[blanks.start], first=blanks.start == 0)
            merged = _merged(prompt.blanks[blanks.start : blanks.stop])
            pieces = self._split(merged)
            gap = "" if merged.tokens and not lead else " "
            groups.append(Group(blanks, range(len(parts), len(parts) + len(pieces))))
            parts += pieces
            place = places[blanks[-1]]._replace(starts_sentence=places[blanks[0]].starts_sentence)
            part_places += place.shared(len(pieces))
            part_kept += [gap] * (len(pieces) - 1) + [kept[blanks.stop]]

        asked = Prompt(part_kept, parts)
        continuing = frozenset(part for group in groups for part in group.parts[1:])
        windows = self._windows(asked, part_places, continuing, MAX_JOINT_BLANKS)
        return Plan(prompt, asked, part_places, groups, windows, continuing, margins, windows)

    def plan_for_scoring(self, prompt: Prompt, tokens: Sequence[int]) -> Plan:
        """For fills that are given, of about so many `tokens` each. Each blank is one part."""
        places = places_of(prompt, self.vocabulary)
        margins, kept = self._spaced(prompt, places)
        parts = Prompt(kept, [blank._replace(tokens=count) for blank, count in zip(prompt.blanks, tokens)])
        groups = [Group(range(index, index + 1), range(index, index + 1)) for index in range(len(prompt.blanks))]
        windows = self._windows(parts, places, frozenset(), MAX_JOINT_BLANKS)
        return Plan(prompt, parts, places, groups, windows, frozenset(), margins, windows)

    def plan_for_ranking(self, prompt: Prompt) -> Plan:
        """For blanks that all have candidates. Each is judged with the earlier windows' choices in place.

        A masked model judges all of a window's blanks in one pass, unless they are so close that one decides another.
        """
        distinct = {blank.candidates for blank in prompt.blanks}
        usual = {phrases: median_low(map(len, self.vocabulary.encode_batch(phrases))) or 1 for phrases in distinct}
        plan = self.plan_for_scoring(prompt, [usual[blank.candidates] for blank in prompt.blanks])
        starts = {window.start for window in plan.windows}
        for index, between in enumerate(prompt.kept[:-1]):
            if not self.layout.config.is_masked or count_words(between[: CHARACTERS_PER_TOKEN * 4]) < _CLOSE_WORDS:
                starts.add(index)
        windows = [range(start, stop) for start, stop in pairwise([*sorted(starts), len(prompt.blanks)])]
        return plan._replace(windows=windows, shown=[self._with_near_blanks(plan.parts, own) for own in windows])

    def _with_near_blanks(self, parts: Prompt, own: range) -> range:
        """Or the text that the model sees would end at the next blank, however near."""
        room, stop = self.layout.config.window_length // 4, own.stop
        while stop < len(parts.blanks) and stop - own.start < self.layout.max_blanks:
            between = parts.kept[stop][: room * CHARACTERS_PER_TOKEN]
            room -= len(self.vocabulary.encode(between)) + (parts.blanks[stop].tokens or 1)
            if room <= 0 or (self.layout.chooses_length and not between.strip()):
                break
            stop += 1
        return range(own.start, stop)

    def expected_tokens(self, blank: Blank, place: Place) -> int:
        usual = place.words * (2 if place.lines else 1) or (1 if blank.max_words else _USUAL_WORDS)
        words = max(blank.min_words, min(usual, blank.max_words or usual))
        return blank.tokens or math.ceil(words * self.vocabulary.tokens_per_word)

    def leads(self, before: str, first: bool) -> bool:
        """Whether the first token of a fill after this text carries the space before it."""
        vocabulary = self.vocabulary
        if vocabulary.whole_words or not vocabulary.space_leads:
            return vocabulary.whole_words
        return vocabulary.word_brings_space(before) if before else first and self.opens_with_space

    @property
    def opens_with_space(self) -> bool:
        """Whether a text's first word is encoded like any other, as it is in training here."""
        return not self.only_pretrained or self.vocabulary.adds_first_space

    @property
    def only_pretrained(self) -> bool:
        """Whether the model knows blanks from pretraining alone: short ones, in text that is cut off anywhere."""
        config = self.layout.config
        return (self.layout.chooses_length or config.is_masked) and not config.trained

    def margins(self, prompt: Prompt) -> list[tuple[str, str]]:
        return self._spaced(prompt, places_of(prompt, self.vocabulary))[0]

    def _spaced(self, prompt: Prompt, places: list[Place]) -> tuple[list[tuple[str, str]], list[str]]:
        """Each blank's margins, and the kept texts with those added."""
        margins = [self._margins(prompt, index) if place.is_prose else ("", "") for index, place in enumerate(places)]
        kept = list(prompt.kept)
        for index, (left, right) in enumerate(margins):
            kept[index] += left
            kept[index + 1] = right + kept[index + 1]
        return margins, kept

    def _margins(self, prompt: Prompt, index: int) -> tuple[str, str]:
        """A fill brings a space where it cannot be meant to touch its neighbour."""
        blank = prompt.blanks[index]
        if blank.tokens or blank.pattern or not self.vocabulary.space_leads:  # the text may not be prose
            return "", ""
        return " " if _needs_space_before(prompt, index) else "", " " if _needs_space_after(prompt, index) else ""

    def _neighbours(self, prompt: Prompt, places: list[Place], merge: bool) -> Iterator[range]:
        """The prompt's blanks, in runs that only spaces separate."""
        start = 0
        for index, (previous, blank) in enumerate(pairwise(prompt.blanks), 1):
            only_spaces = set(prompt.kept[index]) == {" "}
            in_words = not previous.tokens and not blank.tokens and places[index].kind is not Kind.SENTENCE
            alike = previous.bad_words == blank.bad_words and not previous.pattern and not blank.pattern
            if not (merge and self.layout.chooses_length and only_spaces and in_words and alike):
                yield range(start, index)
                start = index
        yield range(start, len(prompt.blanks))

    def _split(self, blank: Blank) -> list[Blank]:
        window, per_word = self.layout.config.window_length, self.vocabulary.tokens_per_word
        longest, part = window, max(window // 2, 1)  # in tokens
        if self.only_pretrained:
            longest = min(math.ceil(_PRETRAINED_LONGEST * per_word), longest)
            part = min(math.ceil(_PRETRAINED_PART * per_word), part)
        if self.expected_tokens(blank, Place()) <= longest or is_steered(blank):
            return [blank]
        piece = Blank(bad_words=blank.bad_words)
        if blank.tokens:
            return [piece._replace(tokens=size) for size in _even_shares(blank.tokens, part)]
        *earlier, last = _even_shares(blank.min_words, max(int(part / per_word), 1))
        most = None if blank.max_words is None else blank.max_words - sum(earlier)
        lengths = [*((words, words) for words in earlier), (last, most)]
        return [piece._replace(min_words=fewest, max_words=most) for fewest, most in lengths]

    def _windows(self, parts: Prompt, places: list[Place], continuing: frozenset[int], most_blanks: int) -> list[range]:
        length, most_blanks = self.layout.config.window_length, min(most_blanks, self.layout.max_blanks)
        starts, used = [0], self.expected_tokens(parts.blanks[0], places[0])
        for index in range(1, len(parts.blanks)):
            between, needed = parts.kept[index], self.expected_tokens(parts.blanks[index], places[index])
            too_far = len(between) > length * CHARACTERS_PER_TOKEN
            used += needed + (length if too_far else len(self.vocabulary.encode(between)))
            side_by_side = self.layout.chooses_length and not between.strip()
            alone = index in continuing or index + 1 in continuing  # the parts of a long blank come one by one
            if used > length or index - starts[-1] == most_blanks or side_by_side or alone:
                starts.append(index)
                used = needed
        return [range(start, stop) for start, stop in pairwise([*starts, len(parts.blanks)])]


def _needs_space_before(prompt: Prompt, index: int) -> bool:
    before, after = prompt.kept[index], prompt.kept[index + 1]
    if index and not before:  # "The <blank><blank> sat"
        return not _inside_word(prompt, index) and not prompt.blanks[index - 1].tokens
    if WORD_CHARACTER.match(after[:1]):  # "<blank>ing"
        return False
    if _WORD_AND_STOP.search(before[-_LONGEST_STOP:]) or (index and _STOP.fullmatch(before)):
        return True  # "Well,<blank>" and "<blank>,<blank>"
    return _is_new_words(prompt.blanks[index]) and bool(WORD_CHARACTER.match(before[-1:]))  # "I love<blank:2>"


def _needs_space_after(prompt: Prompt, index: int) -> bool:
    """As in "The <blank:2>cat"."""
    starts_word = not prompt.kept[index][-1:].strip()
    word_follows = bool(WORD_CHARACTER.match(prompt.kept[index + 1][:1]))
    return _is_new_words(prompt.blanks[index]) and starts_word and word_follows


def _is_new_words(blank: Blank) -> bool:
    """Several words, or an empty span, which is an insertion. Any other fill may be a piece of a word."""
    return blank.min_words > 1 or blank.text == ""


def _inside_word(prompt: Prompt, index: int) -> bool:
    """Whether a letter touches the run of blanks that this one is in, as in "un<blank><blank>able"."""
    first = next((at for at in range(index, max(index - MAX_JOINT_BLANKS, -1), -1) if prompt.kept[at]), None)
    before = "" if first is None else prompt.kept[first][-1]
    after = next(filter(None, prompt.kept[index + 1 : index + 1 + MAX_JOINT_BLANKS]), "")[:1]
    return before.isalnum() or after.isalnum()


def _merged(blanks: Sequence[Blank]) -> Blank:
    if len(blanks) == 1:
        return blanks[0]
    mosts = [blank.max_words for blank in blanks if blank.max_words is not None]
    most = sum(mosts) if len(mosts) == len(blanks) else None
    return Blank(sum(blank.min_words for blank in blanks), most, bad_words=blanks[0].bad_words)


def _share_out(whole: Answer, blanks: Sequence[Blank]) -> list[Answer]:
    """Each blank gets its fewest words, then the rest go round those that have room. The score goes by words."""
    if len(blanks) == 1:
        return [whole]
    words, counts = whole.text.split(), [blank.min_words for blank in blanks]
    spare = len(words) - sum(counts)
    while spare:
        with_room = [index for index, blank in enumerate(blanks) if counts[index] != blank.max_words][:spare]
        for index in with_room:
            counts[index] += 1
        spare -= len(with_room)
    answers = [
        Answer(
            " ".join(words[start:stop]),
            whole.log_score * (stop - start) / len(words),
            evidence=whole.evidence * (stop - start) / len(words),
        )
        for start, stop in pairwise(accumulate(counts, initial=0))
    ]
    answers[-1] = answers[-1]._replace(capped=whole.capped)
    return answers


def _even_shares(total: int, most: int) -> list[int]:
    count = math.ceil(total / most)
    return [(total + index) // count for index in range(count)]
