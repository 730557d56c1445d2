"""What the three networks make of each token of a completed text."""

import codecs
import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ..data.layouts import Example
from ..data.syntax import Blank, Prompt, parse
from ..step import Reinforce, assign_credit
from .filler import Filler

_FIGURES = ("probability", "discriminator", "reward", "return", "baseline", "advantage")
_WINDOWS_AT_ONCE = 32
_SPACE_AFTER_WORD = re.compile(r"(?<=\S)\s+")


def explain(filler: Filler, completed: str | Mapping[str, Any], label: int) -> list[dict[str, Any]]:
    """See `TextInfillingPipeline.explain`."""
    prompt, owners = _in_parts(filler, parse(_as_spans(completed)))
    texts = [blank.text or "" for blank in prompt.blanks]
    _, spans = prompt.splice(texts)
    plan, windower = (
        filler.planner.plan_for_scoring(prompt, [blank.tokens or 1 for blank in prompt.blanks]),
        filler.windower,
    )
    rows = []
    for first in range(0, len(plan.windows), _WINDOWS_AT_ONCE):
        windows = plan.windows[first : first + _WINDOWS_AT_ONCE]
        examples = []
        for parts in windows:
            window = windower.window(plan, parts, texts[: parts.start], label)
            examples.append(windower.example(window, texts[parts.start : parts.stop]))
        figures = _figures(filler, examples)
        for parts, example in zip(windows, examples):
            for part, tokens in zip(parts, example.fills):
                offset = spans[part][0]
                for token, start, end in _locate(filler, tokens, texts[part]):
                    place = {"blank": owners[part], "start": offset + start, "end": offset + end}
                    rows.append({"token": token, **place, **next(figures)})
    return rows


def _as_spans(completed: str | Mapping[str, Any]) -> Mapping[str, Any]:
    if isinstance(completed, str):
        return {"text": completed, "spans": [(0, len(completed))]}
    if isinstance(completed, Mapping) and "fills" in completed:
        return {"text": completed["sequence"], "spans": [(fill["start"], fill["end"]) for fill in completed["fills"]]}
    if isinstance(completed, Mapping) and "spans" in completed:
        return completed
    raise ValueError('explain takes one result of the pipeline, {"text": ..., "spans": ...}, or a plain text.')


def _in_parts(filler: Filler, prompt: Prompt) -> tuple[Prompt, list[int]]:
    """The prompt with its long spans cut to fit a window, and the span that each part came from."""
    kept, blanks, owners = [prompt.kept[0]], [], []
    for owner, (blank, after) in enumerate(zip(prompt.blanks, prompt.kept[1:])):
        if not blank.text:
            raise ValueError(f"Span {owner} holds no text to explain.")
        pieces = _halved_to_fit(filler, blank.text)
        for text in pieces[::2]:
            blanks.append(Blank(tokens=min(len(filler.vocabulary.encode(text)), filler.windower.length), text=text))
            owners.append(owner)
        kept += [*pieces[1::2], after]
    return Prompt(kept, blanks), owners


def _halved_to_fit(filler: Filler, text: str) -> list[str]:
    """A piece that fits a window, the space after it, another piece, and so on."""
    windower = filler.windower
    if len(text) == 1 or (len(text) <= windower.reach and len(filler.vocabulary.encode(text)) <= windower.length):
        return [text]
    middle = len(text) // 2
    space = _SPACE_AFTER_WORD.search(text, middle) or _SPACE_AFTER_WORD.search(text)
    start, end = space.span() if space else (middle, middle)
    return [*_halved_to_fit(filler, text[:start]), text[start:end], *_halved_to_fit(filler, text[end:])]


def _figures(filler: Filler, examples: list[Example]) -> Iterator[dict[str, float | None]]:
    """For each token that the generator would have chosen, in reading order."""
    on_host = filler.layout.batch(examples)
    batch = on_host.to(filler.generator.device)
    generator = filler.generator
    states = generator.states_before(generator.encode(batch), batch)
    columns = {"probability": generator.log_prob(states, batch).exp()}
    if filler.reward is not None:
        verdict = filler.reward.judge(batch, examples)
        rewards = filler.reward.values(verdict)
        if verdict.states_before is not None and not filler.model.critic.config.reads_generator:
            states = verdict.states_before
        credit = assign_credit(filler.model.critic, states, rewards, verdict.judged, Reinforce())
        columns |= {"discriminator": verdict.logits.sigmoid(), "reward": rewards, "return": credit.returns}
        if filler.model.critic.config.trained:
            columns |= {"baseline": credit.values, "advantage": credit.advantages}
    table = torch.stack(list(columns.values()), -1).cpu()
    for row in table[on_host.blanks].tolist():
        yield dict.fromkeys(_FIGURES) | dict(zip(columns, row))


def _locate(filler: Filler, tokens: list[int], text: str) -> Iterator[tuple[str, int, int]]:
    """Each token's text and span. One that adds no whole character has an empty span, as has the end of a fill."""
    decoder, end = codecs.getincrementaldecoder("utf-8")("replace"), 0
    for index, token in enumerate(tokens):
        piece = decoder.decode(filler.vocabulary.pieces[token])
        if piece.strip():
            piece, start = piece.strip(), len(text) - len(text[end:].lstrip())
        else:  # a space of its own, unless the tokenizer added it
            piece, start = (piece if text[end : end + 1].isspace() else ""), end
        if text.startswith(piece, start):
            end = start + len(piece)
        else:  # an unknown token, or one that the tokenizer normalised: it runs up to the next token
            following = filler.vocabulary.decode(tokens[index + 1 : index + 2])
            found = text.find(following.strip() or " ", start + 1) if following else len(text)
            end = start + len(text[start : found if found >= 0 else start + 1].rstrip())
        yield text[start:end], start, end
    if filler.layout.chooses_length:
        yield "", len(text), len(text)
