"""Tiny random models and tokenizers of every family, made with no network."""

from functools import cache
from random import Random
from string import ascii_lowercase, digits

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from maskgan_hf import MaskGANModel, MaskGANTrainer, MaskGANTrainingArguments, train_tokenizer
from maskgan_hf.data.masks import Masker
from maskgan_hf.data.vocabulary import Vocabulary

FAMILIES = ["lstm", "t5", "bart", "gpt2", "llama", "modernbert", "bert"]
ONE_OF_EACH = ["lstm", "t5", "gpt2", "modernbert"]
CACHED = ["lstm", "t5", "gpt2"]  # one of each family that reads its targets from left to right
MASKED = ["modernbert", "bert"]
NO_STEPS = {"lm_steps": 0, "mle_steps": 0, "discriminator_steps": 0, "adversarial_steps": 0}

_WORDS = (
    "the a cat dog bird sat ran flew on under near mat tree house old bad badly café 東京 unbelievable it's"
).split()
_random = Random(0)
TEXTS = [
    " ".join(_random.choices(_WORDS, k=_random.randint(3, 10))).capitalize() + _random.choice(".!,") for _ in range(64)
]


@cache
def tokenizer_for(kind):
    if kind in ("bpe", "word", "char"):
        return train_tokenizer(TEXTS, kind, vocab_size=330)
    if kind in ("layout", "wordpiece"):
        return _masked_tokenizer(kind)
    # As in T5, sentinels are ordinary pieces of the model too, and most of Unicode is unknown.
    sentinels = [f"<extra_id_{index}>" for index in range(20)]
    pieces = ["▁", *(f"▁{word}" for word in _WORDS[:-2]), "able", *sorted(set("".join(TEXTS)) - {" "})]
    vocabulary = [(token, 0.0) for token in ["<pad>", "</s>", "<unk>", *sentinels]] + [(p, -3.0) for p in pieces]
    backend = Tokenizer(models.Unigram(vocabulary, unk_id=2))
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    backend.decoder = decoders.Metaspace()
    backend.add_special_tokens(sentinels)
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>", eos_token="</s>", unk_token="<unk>")


def _masked_tokenizer(kind):
    """Byte-level with line breaks, as RoBERTa's, or lower-case WordPiece, as BERT's."""
    special = {"pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]", "mask_token": "[MASK]"}
    if kind == "layout":
        backend = Tokenizer(models.BPE())
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        settings = {"special_tokens": list(special.values()), "initial_alphabet": alphabet, "show_progress": False}
        backend.train_from_iterator(TEXTS, trainers.BpeTrainer(vocab_size=330, **settings))
    else:
        special["unk_token"] = "[UNK]"
        letters = sorted({*ascii_lowercase, *digits, "東", "京"})
        words = [word for word in _WORDS if word.isascii() and word.isalpha()]
        tokens = [
            *special.values(),
            *".,!?'-()\"$:",
            *letters,
            *(f"##{letter}" for letter in letters),
            *words,
            "##able",
        ]
        backend = Tokenizer(models.WordPiece({token: n for n, token in enumerate(dict.fromkeys(tokens))}))
        backend.normalizer, backend.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
        backend.decoder = decoders.WordPiece()
    backend.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, **special)


def masked_model(kind, tokenizer, width=16, **settings):
    shape = {"hidden_size": width, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    ids = {"pad_token_id": 0, "bos_token_id": 1, "cls_token_id": 1, "eos_token_id": 2, "sep_token_id": 2}
    settings = {"vocab_size": len(tokenizer), "initializer_range": 0.2, **shape, **ids, **settings}
    return hf.AutoModelForMaskedLM.from_config(hf.AutoConfig.for_model(kind, **settings)).eval()


def base_model(family, width=16):
    if family in MASKED:
        tokenizer = tokenizer_for("layout" if family == "modernbert" else "wordpiece")
        return masked_model(family, tokenizer, width), tokenizer
    tokenizer = tokenizer_for("unigram" if family == "t5" else "bpe")
    ids = {"vocab_size": len(tokenizer), "pad_token_id": 0, "eos_token_id": tokenizer.eos_token_id}
    decoder = {"hidden_size": width, "num_hidden_layers": 2, "num_attention_heads": 2, "bos_token_id": 1, **ids}
    grouped = {"intermediate_size": 32, "num_key_value_heads": 1, "initializer_range": 0.2, **decoder}
    if family == "t5":
        config = hf.T5Config(d_model=width, d_kv=8, d_ff=32, num_layers=2, num_heads=2, decoder_start_token_id=0, **ids)
    elif family == "bart":
        sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
        both = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
        config = hf.BartConfig(d_model=width, init_std=0.2, **both, **ids)
    elif family == "gpt2":
        config = hf.GPT2Config(initializer_range=0.2, **decoder)
    elif family == "gemma2":
        config = hf.Gemma2Config(head_dim=8, sliding_window=4, final_logit_softcapping=1.0, **grouped)
    else:
        config = hf.LlamaConfig(**grouped)
    auto = hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else hf.AutoModelForCausalLM
    return auto.from_config(config).eval(), tokenizer


def build(family, **settings):
    """`family` may also be `word` or `char`, for an LSTM with that tokenizer."""
    torch.manual_seed(0)
    settings = {"window_length": 24, **settings}
    if family not in ("lstm", "word", "char"):
        model, tokenizer = base_model(family)
        return MaskGANModel.from_backbone(model, tokenizer, **settings), tokenizer
    tokenizer = tokenizer_for("bpe" if family == "lstm" else family)
    model = MaskGANModel.from_backbone("lstm", tokenizer, **{"hidden_size": 16, **settings})
    networks = [model.generator] if "discriminator" in settings else [model.generator, model.discriminator]
    for network in networks:  # so that the branches that start at zero are tested too
        for parameter in network.parameters():
            torch.nn.init.normal_(parameter, std=0.3)
    return model, tokenizer


def masked_with_tokenizer(family="bert"):
    """A masked model that can be given as `discriminator=`."""
    model, model.tokenizer = base_model(family)
    return model


def build_with_ratio(family, judged_by="bert", **settings):
    torch.manual_seed(1)
    return build(family, discriminator=masked_with_tokenizer(judged_by), **settings)


def examples_for(model, tokenizer, size=6, strategy="mixed", seed=0):
    config = model.generator.config
    vocabulary = Vocabulary(tokenizer, config.reads_layout)
    masker = Masker(vocabulary, strategy, hint_rate=0.5 * bool(config.hint_ids))
    windows = [tokens[: config.window_length] for tokens in vocabulary.encode_batch(TEXTS[:size])]
    return [masker(window, Random(seed * 1000 + row)) for row, window in enumerate(windows)]


def batch_for(model, tokenizer, **options):
    return model.generator.backbone.layout.batch(examples_for(model, tokenizer, **options))


def noise_for(model, batch, samples=1):
    shape = len(batch.targets) * samples, batch.targets.shape[1] + model.generator.config.window_length
    return torch.rand(shape, generator=torch.Generator().manual_seed(1))


def lean_to_closing(model, amount):
    """A random model hardly ever ends a blank, so tilt it."""
    backbone, logits = model.generator.backbone, model.generator.backbone.logits
    tilt = torch.zeros(backbone.config.vocab_size).index_fill(0, torch.tensor(backbone.config.blank_ids), amount)
    if backbone.config.join_id is not None:
        tilt[backbone.config.join_id] = amount
    backbone.logits = lambda hidden: logits(hidden) + tilt.to(hidden.device)


def trainer_for(pair, folder, texts=TEXTS, eval_dataset=None, callbacks=None, reward_funcs=None, **settings):
    quiet = {"use_cpu": True, "disable_tqdm": True, "save_strategy": "no", "per_device_train_batch_size": 4}
    args = MaskGANTrainingArguments(str(folder), **NO_STEPS | quiet | settings)
    model, tokenizer = pair
    return MaskGANTrainer(
        model,
        args,
        train_dataset=texts,
        eval_dataset=eval_dataset,
        processing_class=tokenizer,
        callbacks=callbacks,
        reward_funcs=reward_funcs,
    )


def weights(module):
    return {name: tensor.detach().clone() for name, tensor in module.state_dict().items()}


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)
