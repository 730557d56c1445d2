"""One view of every tokenizer: plain text in, and the bytes that each token stands for out."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import regex
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerBase
from transformers.convert_slow_tokenizer import bytes_to_unicode

# Scripts that are written without spaces.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
UNSPACED_STOPS = "，。；：！？、"
WORD_CHARACTER = regex.compile(rf"(?V1)[[\p{{L}}\p{{N}}\p{{M}}'’]--[{UNSPACED}]]")
# Marks that WordPiece splits off, and that have no space after them or before them in ordinary text.
JOINERS = "'’-/([$£€#@¿¡"
_ATTACHED = "'’-/)]%,.;:!?"

_SAMPLE = "The old house stood at the end of a quiet street and nobody had lived there for many years"
_ANCHOR = "\ue000"  # private use, so it merges with nothing
_SURROGATE = re.compile("[\ud800-\udfff]")
_SPACE_AFTER_JOINER = re.compile(f"(?<=[{re.escape(JOINERS)}]) ")
_NO_SPACE_BEFORE = regex.compile(f"[{regex.escape(_ATTACHED)}{UNSPACED}{UNSPACED_STOPS}]")
_UNSPACED_MARK = re.compile(f"[{UNSPACED_STOPS}]")
_LONGEST_INDENT = 200
_LINE_BREAK = re.compile("\r\n?|[\v\f\x85\u2028\u2029]")
_ODD_SPACE = re.compile(r"[^\S\n\t]")
_BYTE_TOKEN = re.compile("<0x([0-9A-F]{2})>")


def fast_tokenizer(tokenizer: PreTrainedTokenizerBase) -> Tokenizer:
    if not getattr(tokenizer, "is_fast", False):
        raise ValueError(
            f"{type(tokenizer).__name__} is not backed by the `tokenizers` library, which infilling needs. "
            "Use a model that ships a tokenizer.json."
        )
    return tokenizer.backend_tokenizer


def without_surrogates(text: str) -> str:
    """Tokenizers refuse half a character. Each gives way to one whole one, so offsets stay as they are."""
    return _SURROGATE.sub("\ufffd", text)


def special_ids(tokenizer: PreTrainedTokenizerBase) -> set[int]:
    added = fast_tokenizer(tokenizer).get_added_tokens_decoder()
    return {*tokenizer.all_special_ids, *(token_id for token_id, token in added.items() if token.special)}


def unknown_id(tokenizer: PreTrainedTokenizerBase) -> int | None:
    """The token that text can really encode to. GPT-2 names its end token as `unk_token` but never uses it so."""
    return None if tokenizer.unk_token_id == tokenizer.eos_token_id else tokenizer.unk_token_id


def surrounding_ids(tokenizer: PreTrainedTokenizerBase) -> tuple[list[int], list[int]]:
    """What the tokenizer puts before a text and after it, such as [CLS] and [SEP]."""
    encoding = fast_tokenizer(tokenizer).encode("a")
    own = [index for index, sequence in enumerate(encoding.sequence_ids) if sequence is not None]
    tokens = encoding.ids[: sum(encoding.attention_mask)]
    return tokens[: own[0]], tokens[own[-1] + 1 :]


def reads_layout(tokenizer: PreTrainedTokenizerBase) -> bool:
    """Whether a line break survives the tokenizer."""
    backend = fast_tokenizer(tokenizer)
    return "\n" in backend.decode(backend.encode("a\na", add_special_tokens=False).ids)


class Vocabulary:
    """Works on a private copy of the tokenizer, so it is safe across threads and leaves the caller's alone.

    With `keeps_layout`, line breaks and indentation are encoded. Without it, any run of whitespace is one space.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, keeps_layout: bool = False) -> None:
        self.keeps_layout = keeps_layout
        self._tokenizer = Tokenizer.from_str(fast_tokenizer(tokenizer).to_str())
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True
        self.special_ids = special_ids(tokenizer)
        self.special_spellings = [
            str(token) for token in tokenizer.special_tokens_map.values() if isinstance(token, str)
        ]
        self._unknown_id, self._unknown = unknown_id(tokenizer), tokenizer.unk_token
        self._reserved = self.special_ids - {self._unknown_id}
        # WordPiece gives "don't" and "don ' t" the same tokens, so the spaces around punctuation must be guessed.
        self.splits_punctuation = isinstance(self._tokenizer.model, models.WordPiece)
        self.pieces = self._pieces()

        ordinary = [piece for index, piece in enumerate(self.pieces) if index not in self.special_ids]
        # " word" is one token in most vocabularies; among characters, the space is a token of its own.
        self.space_leads = any(len(piece) > 1 and piece.startswith(b" ") for piece in ordinary)
        self.whole_words = all(piece.startswith(b" ") for piece in ordinary)
        self._anchor = self._lone_letter() if self.splits_punctuation else _ANCHOR
        capitals = sum(piece[:1] == b" " and piece[1:2].isupper() for piece in ordinary)
        self.cased = capitals > len(ordinary) / 50
        first = self._tokenizer.encode("a", add_special_tokens=False).ids
        self.adds_first_space = self.decode(first).startswith(" ")
        self.has_full_stop = not self.whole_words and (b"." in ordinary or "。".encode() in ordinary)
        self.lowers_case = self.encode("The") == self.encode("the") != [self._unknown_id]
        self.tokens_per_word = len(self.encode(_SAMPLE)) / len(_SAMPLE.split())

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._tokenizer.encode_special_tokens = True  # a pickle does not hold it

    def check_fits(self, vocab_size: int) -> None:
        if len(self.pieces) > vocab_size:
            raise ValueError(f"The tokenizer has more tokens than the model's {vocab_size}. Use the model's own.")

    def encode(self, text: str, *, glued: bool = False) -> list[int]:
        """Tokens for `text`. `glued` text continues a word."""
        text = self._prepare(text, glued)
        if not glued or self.whole_words or not self.space_leads or text.startswith(" ") or not text:
            return self._plain(self._tokenizer.encode(text, add_special_tokens=False).ids)
        # Tokenizers put a space before the first word, so give them another first word to put it before.
        encoding = self._tokenizer.encode(self._anchor + text, add_special_tokens=False)
        return self._plain([token for token, (_, end) in zip(encoding.ids, encoding.offsets) if end > 1])

    def encode_batch(self, texts: Iterable[str]) -> list[list[int]]:
        """Tokens for training texts, in which `<unk>` is the unknown token, so that no model learns to spell it."""
        prepared = [self._prepare(text.rstrip(), glued=False) for text in texts]
        encodings = self._tokenizer.encode_batch_fast(prepared, add_special_tokens=False)
        return [self._with_unknowns(text) or self._plain(encoding.ids) for text, encoding in zip(prepared, encodings)]

    def decode(self, tokens: Iterable[int]) -> str:
        text = b"".join(self.pieces[token] for token in tokens).decode(errors="replace")
        return _SPACE_AFTER_JOINER.sub("", text) if self.splits_punctuation else text

    def word_brings_space(self, before: str) -> bool:
        """Whether the first token of a word after this text begins with a space."""
        last = before[-1:]
        if self.splits_punctuation:
            return not last.isalnum() and not _UNSPACED_MARK.match(last)
        if not self.keeps_layout or not last.isspace():
            return last.isspace()
        # After a line break it does not, and after indentation that depends on the tokenizer.
        space = before[len(before.rstrip()) :][-_LONGEST_INDENT:]
        return space == " " or self.pieces[self.encode(f"a{space}a")[-1]].startswith(b" ")

    def word_starts(self, tokens: Sequence[int]) -> list[int]:
        """The indices at which a word or a punctuation mark begins. Always includes 0."""
        opens, closes = self._edges
        ids = np.asarray(tokens)
        return [0, *(np.flatnonzero(opens[ids[1:]] | closes[ids[:-1]]) + 1).tolist()]

    @cached_property
    def _edges(self) -> tuple[np.ndarray, np.ndarray]:
        """For each token, whether a word boundary always comes before it, and after it."""
        opens, closes = [], []
        for piece in self.pieces:
            text = piece.decode(errors="replace") or " "
            opens.append(piece[:1] >= b"\xe0" or (text[0] != "\ufffd" and not WORD_CHARACTER.match(text[0])))
            closes.append(text[-1] not in " \ufffd" and not WORD_CHARACTER.match(text[-1]))
            closes[-1] |= text[-1] == " " and not self.space_leads
        return np.array(opens), np.array(closes)

    def _prepare(self, text: str, glued: bool) -> str:
        text = without_surrogates(text)
        if self.keeps_layout:
            text = _LINE_BREAK.sub("\n", text)
            text = _ODD_SPACE.sub(" ", text)
        else:
            text = re.sub(r"\s+", " ", text)
        if glued or (self.keeps_layout and text[:1].isspace()):
            return text
        return " " + text.lstrip() if self.space_leads and text.strip() else text.lstrip()

    def _with_unknowns(self, text: str) -> list[int] | None:
        if self._unknown_id is None or self.whole_words or self._unknown not in text:
            return None
        parts = (part.rstrip() if self.space_leads else part for part in text.split(self._unknown))
        return [token for part in parts for token in (*self.encode(part, glued=True), self._unknown_id)][:-1]

    def _plain(self, tokens: list[int]) -> list[int]:
        """Spell out reserved tokens: T5 holds `<extra_id_0>` as an ordinary piece, so it comes out of plain text."""
        if self._reserved.isdisjoint(tokens):
            return tokens
        plain = []
        for token in tokens:
            if token in self._reserved:
                spelling = self._tokenizer.encode(
                    " ".join(self._tokenizer.id_to_token(token) or ""), add_special_tokens=False
                )
                plain += [part for part in spelling.ids if part not in self._reserved]
            else:
                plain.append(token)
        return plain

    def _pieces(self) -> list[bytes]:
        vocabulary = self._tokenizer.get_vocab()
        anchor = min((index for token, index in vocabulary.items() if token.isascii() and token.isalnum()), default=0)
        # Decoders drop the space before the first token, so decode each token as the second.
        pairs = [[anchor], *([anchor, index] for index in range(max(vocabulary.values()) + 1))]
        head, *texts = self._tokenizer.decode_batch(pairs, skip_special_tokens=False)
        byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
        pieces = []
        for index, text in enumerate(texts):
            token = (self._tokenizer.id_to_token(index) or "") if "\ufffd" in text else ""
            if match := _BYTE_TOKEN.fullmatch(token):
                pieces.append(bytes.fromhex(match[1]))
            elif token and set(token) <= byte_of.keys():
                pieces.append(bytes(byte_of[character] for character in token))
            elif self.splits_punctuation and _NO_SPACE_BEFORE.fullmatch(text[len(head) :].strip()):
                pieces.append(text[len(head) :].strip().encode())
            else:
                pieces.append(text[len(head) :].encode())
        return pieces

    def _lone_letter(self) -> str:
        """One that is a token and begins no other, so that WordPiece reads what follows as the rest of a word."""
        words = [piece.decode(errors="replace")[1:] for piece in self.pieces if piece.startswith(b" ")]
        begins_more = {word[0] for word in words if len(word) > 1}
        lone = (word for word in words if len(word) == 1 and word.islower() and word not in begins_more)
        return next((letter for letter in lone if len(self.encode(letter + "s")) == 2), _ANCHOR)
