"""Training a tokenizer on a corpus."""

from collections.abc import Iterable
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

KINDS = ("bpe", "word", "char", "regex")
_SPECIAL = {"pad_token": "<pad>", "bos_token": "<s>", "mask_token": "<mask>", "eos_token": "</s>", "unk_token": "<unk>"}


def train_tokenizer(
    texts: Iterable[str], kind: str = "bpe", vocab_size: int = 8000, pattern: str | None = None
) -> PreTrainedTokenizerFast:
    """`bpe` is byte-level, `word` splits at whitespace as the paper does, and `char` has a token per character.

    `regex` has one for each match of `pattern`, and for each character outside them.
    """
    if kind not in KINDS:
        raise ValueError(f"Unknown tokenizer kind {kind!r}. Choose one of {KINDS}.")
    if (kind == "regex") != bool(pattern):
        raise ValueError("The regex tokenizer and a pattern (--token_pattern) go together. Give both or neither.")
    special = list(_SPECIAL.values())
    if vocab_size <= len(special):
        raise ValueError(f"vocab_size={vocab_size} leaves no room beside the {len(special)} special tokens.")
    trainer: trainers.Trainer
    options: dict[str, Any] = {"vocab_size": vocab_size, "special_tokens": special, "show_progress": False}
    if kind == "bpe":
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
        tokenizer.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **options)
    else:
        tokenizer = Tokenizer(models.WordLevel(unk_token=_SPECIAL["unk_token"]))
        trainer = trainers.WordLevelTrainer(**options)
        if kind == "word":
            tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
            # The trainer would number a corpus's own `<unk>` a second time, leaving a hole in the ids.
            texts = (" ".join(word for word in text.split() if word not in special) for text in texts)
        else:
            tokenizer.pre_tokenizer = pre_tokenizers.Split(_one_token(pattern), "isolated")
            tokenizer.decoder = decoders.Fuse()
    tokenizer.normalizer = normalizers.Replace(Regex(r"\s+"), " ")
    tokenizer.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **_SPECIAL)


def _one_token(pattern: str | None) -> Regex:
    try:
        return Regex(f"(?:{pattern})|." if pattern else ".")
    except Exception as error:  # `tokenizers` raises nothing narrower
        raise ValueError(f"The pattern {pattern!r} is not a regular expression: {error}.") from error
