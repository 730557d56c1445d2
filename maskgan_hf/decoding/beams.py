"""One hypothesis of a search, and what becomes of it with one more token."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from ..data.layouts import Example
from ..data.vocabulary import Vocabulary
from .offers import Offer
from .patterns import PatternForm
from .prices import LastWord, Prices, after_fills
from .rules import Form, Progress
from .wording import Wording, without_unfinished_word


class Rules(NamedTuple):
    """All that bears on one blank's fill."""

    form: Form | PatternForm
    wording: Wording
    prices: Prices
    log_weight: float = 0.0  # of the length that the form fixes, against the other lengths that are tried
    forgiven: float = 0.0  # nats of each token's doubt that do not count in its fill's score


class Fill(NamedTuple):
    tokens: tuple[int, ...] = ()
    text: str = ""
    log_score: float = 0.0  # its log-probability, closer included, less its prices
    price: float = 0.0  # those prices


@dataclass
class Job:
    """One search. Only the lengths of the example's fills are read."""

    example: Example
    rules: Sequence[Rules]
    random: Random | None = None  # with one, the search samples
    width: int = 1  # how many beams it follows
    keep: int = 1  # how many distinct results it must find
    # A search too wide for memory runs in shares. Each starts only with the tokens that leave it as their remainder.
    share: int = 0
    shares: int = 1
    results: dict[str, "Beam"] = field(default_factory=dict)  # by their whole text


class Beam(NamedTuple):
    job: Job
    done: tuple[Fill, ...] = ()  # the fills of earlier blanks
    fill: Fill = Fill()
    progress: Progress = Progress()
    word: LastWord = LastWord()
    rank: float = 0.0  # the sum of its tokens' scores, less its prices; it only ever falls
    log_weight: float = 0.0  # how much likelier it is without the rules than with them

    @property
    def finished(self) -> bool:
        return len(self.done) == len(self.job.rules)

    @property
    def rules(self) -> Rules:
        """Of the blank that it is in, or comes to next."""
        return self.job.rules[len(self.done)]

    @property
    def example(self) -> Example:
        """Its job's example, with the fills that it has finished."""
        return self.job.example._replace(fills=[list(fill.tokens) for fill in self.done])

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(fill.text for fill in (*self.done, self.fill))


def extend(beam: Beam, offer: Offer, closer: int, vocabulary: Vocabulary, open_ended: bool) -> Beam | None:
    """The beam once it has taken the offer, or None if the rules refuse that."""
    closing = offer.token == closer
    written = beam if closing else _with_token(beam, offer, vocabulary)
    if written is None:
        return None
    ended = closing or written.progress.tokens == beam.rules.form.max_tokens
    price = _price(written, ended, vocabulary)
    if price is None:
        return None

    log_prob = min(offer.log_prob + beam.rules.forgiven, 0.0)
    fill = Fill(written.fill.tokens, written.fill.text, beam.fill.log_score + log_prob - price, beam.fill.price + price)
    rank, log_weight = beam.rank + offer.score - price, beam.log_weight + offer.log_weight
    if closing or (ended and not open_ended):
        return Beam(beam.job, (*beam.done, fill), rank=rank, log_weight=log_weight)
    word = written.word._replace(paid=written.word.paid + price) if price else written.word
    return Beam(beam.job, beam.done, fill, written.progress, word, rank, log_weight)


def _with_token(beam: Beam, offer: Offer, vocabulary: Vocabulary) -> Beam | None:
    """The beam with one more token in its fill, not yet scored. None if its job or its form rules the token out."""
    is_first = not beam.done and not beam.fill.tokens
    if is_first and offer.token % beam.job.shares != beam.job.share:
        return None
    form, tokens = beam.rules.form, (*beam.fill.tokens, offer.token)
    if isinstance(form, PatternForm):
        progress = form.with_token(beam.progress, offer.token)
    else:
        progress = form.after(beam.progress, vocabulary.pieces[offer.token])
    if progress is None:
        return None
    word = LastWord() if progress.words > beam.progress.words else beam.word
    word = LastWord(word.tokens + 1, word.doubt - offer.log_prob, -offer.log_prob, word.paid)
    return Beam(beam.job, beam.done, Fill(tokens, progress.text or vocabulary.decode(tokens)), progress, word)


def _price(beam: Beam, ended: bool, vocabulary: Vocabulary) -> float | None:
    """What the fill's last word has still to pay, or None if the user has ruled it out.

    A word is judged as soon as its letters are there. That bans "bad" + "ge", but refusing later would leave "bad"
    nothing to do but grow into nonsense. Where tokens are characters, or a pattern says what comes next, it would
    ban too much, so there a word is judged once it is over.
    """
    form, wording, prices = beam.rules.form, beam.rules.wording, beam.rules.prices
    text, ends_fill = beam.fill.text, ended or beam.progress.words == form.max_words
    if (not vocabulary.space_leads or isinstance(form, PatternForm)) and not ended:
        if not wording.allows(without_unfinished_word(text), ends_fill=False):
            return None
        if not text.endswith(" "):
            return 0.0
    elif not wording.allows(text, ends_fill=ends_fill):
        return None
    if beam.done:
        prices = after_fills(prices, beam.texts[:-1])
    return max(prices.of(text, beam.word, ends_fill=ends_fill) - beam.word.paid, 0.0)
