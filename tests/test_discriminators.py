"""Discriminators that read text: a pretrained one as a likelihood ratio, and a researcher's own module."""

import math
import pickle
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import (
    MASKED,
    ONE_OF_EACH,
    TEXTS,
    base_model,
    batch_for,
    build,
    build_with_ratio,
    masked_with_tokenizer,
    same,
    tokenizer_for,
    trainer_for,
    weights,
)
from torch import nn
from transformers import AutoModel, pipeline

from maskgan_command import main
from maskgan_hf import MaskGANDiscriminator, MaskGANModel
from maskgan_hf.data.layouts import Example
from maskgan_hf.data.masks import Masker
from maskgan_hf.data.pieces import Pieces, spell_out
from maskgan_hf.data.vocabulary import Vocabulary
from maskgan_hf.networks import pairing

TEXT, SPANS = "the old cat sat on unbelievable mat", [(4, 11), (19, 31)]
STAGES = {"mle_steps": 1, "discriminator_steps": 2, "adversarial_steps": 2}


def chain_by_hand(masked, text, spans):
    """The log-probability of each token in the spans, by one call of the plain model for each."""
    encoding = masked.tokenizer(text, return_offsets_mapping=True)
    inside = [
        n for n, (start, end) in enumerate(encoding.offset_mapping) if any(end > a and start < b for a, b in spans)
    ]
    log_probs = []
    for rank, place in enumerate(inside):
        ids = torch.tensor([encoding.input_ids])
        ids[0, inside[rank:]] = masked.tokenizer.mask_token_id
        log_probs.append(masked(ids).logits[0, place].log_softmax(-1)[encoding.input_ids[place]].item())
    return log_probs, [encoding.offset_mapping[place] for place in inside]


class Letters(nn.Module):
    """Scores each character of the fills by a table."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(128, 1)

    def forward(self, texts, spans):
        places = [[at for start, end in own for at in range(start, end)] for own in spans]
        offsets = torch.zeros(len(texts), max(map(len, places)), 2, dtype=torch.long)
        letters = torch.zeros(offsets.shape[:2], dtype=torch.long)
        for row, (text, own) in enumerate(zip(texts, places)):
            for column, at in enumerate(own):
                offsets[row, column], letters[row, column] = torch.tensor([at, at + 1]), min(ord(text[at]), 127)
        return self.table(letters)[..., 0], offsets


@pytest.mark.parametrize("kind", MASKED)
def test_it_starts_as_the_masked_models_own_likelihood(kind):
    masked = masked_with_tokenizer(kind)
    other, other_spans = "a dog ran", [(2, 5)]
    scores, offsets = MaskGANDiscriminator.from_masked_model(masked).read([TEXT, other], [SPANS, other_spans])
    for row, case in enumerate([(TEXT, SPANS), (other, other_spans)]):
        log_probs, places = chain_by_hand(masked, *case)
        assert scores[row, : len(places)].tolist() == pytest.approx(log_probs, abs=1e-4)
        assert offsets[row].tolist() == [list(place) for place in places] + [[0, 0]] * (len(offsets[row]) - len(places))


@pytest.mark.parametrize("judged_by", MASKED)
@pytest.mark.parametrize("family", ONE_OF_EACH)
def test_the_rewards_add_up_to_the_log_ratio_of_the_two_models(family, judged_by):
    model, _ = build_with_ratio(family, judged_by)
    torch.manual_seed(1)
    masked = masked_with_tokenizer(judged_by)
    tokens = pipeline("text-infilling", model=model).explain({"text": "the old cat sat", "spans": [(4, 11)]})
    log_probs, _ = chain_by_hand(masked, "the old cat sat", [(4, 11)])
    ratio = sum(log_probs) - sum(math.log(token["probability"]) for token in tokens)
    assert sum(token["reward"] for token in tokens) == pytest.approx(ratio, abs=1e-3)
    assert tokens[-1]["discriminator"] == pytest.approx(1 / (1 + math.exp(-ratio)), abs=1e-4)
    assert tokens[0]["baseline"] is None  # the critic has learned nothing


@pytest.mark.parametrize("kind", ["bpe", "char", "unigram", "wordpiece"])
@given(text=st.sampled_from(TEXTS), seed=st.integers(0, 1000))
def test_each_character_goes_to_the_token_that_completes_it(kind, text, seed):
    vocabulary = Vocabulary(tokenizer_for(kind))
    example = Masker(vocabulary)(vocabulary.encode(text), Random(seed))
    filled, ends = spell_out(example, vocabulary)
    assert filled.text == vocabulary.decode(example.tokens).lstrip()
    assert len(ends) == sum(map(len, example.fills))
    assert ends == sorted(ends)

    places = [at for start, end in filled.spans for at in range(start, end)]
    offsets = torch.tensor([[[at, at + 1] for at in places] + [[0, 0]]])
    shares = Pieces(torch.ones(offsets.shape[:2]), offsets).by_owner([ends])[0]
    assert shares.sum() == len(places)
    if text.isascii() and kind != "wordpiece":  # where each token is whole characters, with its own space
        counts = iter(shares.tolist())
        for fill, (start, end) in zip(example.fills, filled.spans):
            assert filled.text[start:end] == vocabulary.decode(fill).strip()
            assert sum(next(counts) for _ in fill) == end - start


def test_a_piece_across_two_tokens_is_paid_at_the_second():
    vocabulary = Vocabulary(tokenizer_for("char"))
    kept, fill = vocabulary.encode("a "), vocabulary.encode("cat", glued=True)
    _, ends = spell_out(Example([kept, []], [fill], [0]), vocabulary)
    pieces = Pieces(torch.tensor([[5.0, 7.0]]), torch.tensor([[[2, 4], [4, 5]]]))
    assert pieces.by_owner([ends]).tolist() == [[0, 5, 7]]


def test_text_of_any_length_and_with_special_spellings_is_read():
    discriminator = pickle.loads(pickle.dumps(MaskGANDiscriminator.from_masked_model(masked_with_tokenizer())))
    long = "the cat sat " * 400
    scores, offsets = discriminator.read([long, "a [MASK] cat", "a \u200b cat"], [[(4, 2000)], [(2, 8)], [(2, 3)]])
    assert scores.isfinite().all()
    assert (offsets[..., 1] > 0).sum(1).tolist() == [499, 6, 0]  # "[", four letters and "]"


@pytest.mark.parametrize("family", ONE_OF_EACH)
def test_training_moves_the_correction_and_never_the_masked_model(family, tmp_path):
    model, tokenizer = build_with_ratio(family)
    before = weights(model.discriminator)
    trainer_for((model, tokenizer), tmp_path, **STAGES).train()
    moved = {name for name, tensor in weights(model.discriminator).items() if not torch.equal(tensor, before[name])}
    assert {name.split(".")[0] for name in moved} == {"correction", "log_scale"}
    first, second = (model.train().discriminator.read([TEXT], [SPANS]).scores for _ in range(2))
    assert torch.equal(first, second)  # no dropout


def test_the_correction_learns_what_the_likelihood_does_not_know(tmp_path):
    model, tokenizer = build_with_ratio("word")
    settings = {"mask_strategy": "fixed", "mask_positions": [1], "per_device_train_batch_size": 16, "logging_steps": 10}
    trainer = trainer_for((model, tokenizer), tmp_path, ["the cat sat"] * 64, discriminator_steps=60, **settings)
    trainer.train()
    assert trainer.state.log_history[-2]["discriminator_accuracy"] > 0.9


def test_it_is_saved_with_its_tokenizer_and_loads_alone(tmp_path):
    model, _ = build_with_ratio("t5")
    nn.init.normal_(model.discriminator.correction.output.weight)
    expected = model.discriminator.read([TEXT], [SPANS]).scores
    model.save_pretrained(tmp_path / "whole")
    alone = MaskGANDiscriminator.from_pretrained(tmp_path / "whole")
    alone.save_pretrained(tmp_path / "alone")
    whole, again = AutoModel.from_pretrained(tmp_path / "whole"), AutoModel.from_pretrained(tmp_path / "alone")
    for loaded in (whole.discriminator, alone, again):
        torch.testing.assert_close(loaded.read([TEXT], [SPANS]).scores, expected)

    lstm = pipeline("text-infilling", model=build("lstm")[0], discriminator=tmp_path / "alone")
    assert lstm.options({}).discriminator_weight == 0.8
    build("t5")[0].save_pretrained(tmp_path / "whole")
    assert not (tmp_path / "whole" / "discriminator_tokenizer.json").exists()
    (tmp_path / "alone" / "discriminator_tokenizer.json").write_text("{")
    with pytest.raises(OSError, match="cannot be read"):
        AutoModel.from_pretrained(tmp_path / "alone")


@pytest.mark.parametrize("make", [masked_with_tokenizer, Letters])
def test_a_run_resumes_bit_for_bit(make, tmp_path):
    def run(folder, resume=None):
        torch.manual_seed(1)
        settings = STAGES | {"sharpness": 1.5, "save_strategy": "steps", "save_steps": 2}
        trainer = trainer_for(build("t5", discriminator=make()), tmp_path / folder, **settings)
        trainer.train(resume)
        return weights(trainer.model)

    assert same(run("a"), run("b", tmp_path / "a" / "checkpoint-4"))


def test_a_module_of_ones_own_is_trained_saved_and_asked(tmp_path):
    letters = Letters()
    at_first = weights(letters)
    model, tokenizer = build("lstm", discriminator=letters)
    assert same(weights(letters), at_first)
    tokens = pipeline("text-infilling", model=model).explain({"text": "a cat sat", "spans": [(2, 5)]})
    expected = letters.table.weight[[ord(letter) for letter in "cat"]].sum().item()
    assert sum(token["reward"] for token in tokens) == pytest.approx(expected, abs=1e-5)

    trainer = trainer_for((model, tokenizer), tmp_path, **STAGES)
    trainer.train()
    trainer.save_model()
    assert not same(weights(letters), at_first)
    loaded = MaskGANModel.from_pretrained(tmp_path, discriminator=Letters())
    assert same(weights(loaded), weights(model))
    assert pipeline("text-infilling", model=str(tmp_path))("a <blank>")  # with no discriminator
    MaskGANModel.from_pretrained(tmp_path).save_pretrained(tmp_path)  # which must not lose the module's weights
    asked = pipeline("text-infilling", model=str(tmp_path), discriminator=Letters())
    assert same(weights(asked.model.discriminator.own_module), weights(letters))
    with pytest.raises(ValueError, match="another module"):
        MaskGANModel.from_pretrained(tmp_path, discriminator=nn.Linear(1, 1))


def test_a_module_that_gives_something_else_is_named():
    class Wrong(nn.Module):
        def forward(self, texts, spans):
            return torch.zeros(len(texts))

    model, tokenizer = build("lstm", discriminator=Wrong())
    with pytest.raises(ValueError, match=r"Wrong\(texts, spans\) must give two tensors"):
        model(*batch_for(model, tokenizer), stage="discriminator")


@pytest.mark.parametrize(("online", "kind"), [(True, "ratio"), (False, "copy")])
def test_only_a_backbone_from_the_hub_gets_the_pretrained_one_unasked(online, kind, tmp_path, monkeypatch):
    masked, (t5, tokenizer) = masked_with_tokenizer(), base_model("t5")
    if online:
        masked.save_pretrained(tmp_path / "masked")
        masked.tokenizer.save_pretrained(tmp_path / "masked")
    monkeypatch.setattr(pairing, "DEFAULT_DISCRIMINATOR", str(tmp_path / "masked"))
    named = pairing.default_discriminator("someone/t5", t5)
    assert MaskGANModel.from_backbone(t5, tokenizer, discriminator=named).discriminator.config.kind == kind
    for backbone, model in [(str(tmp_path), t5), (t5, t5), ("lstm", None), ("someone/bert", masked)]:
        assert pairing.default_discriminator(backbone, model) == "copy"


def test_the_commands_take_a_discriminator(tmp_path, capsys):
    masked = masked_with_tokenizer()
    masked.save_pretrained(tmp_path / "masked")
    masked.tokenizer.save_pretrained(tmp_path / "masked")
    (tmp_path / "text.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    train = f"train --train_file {tmp_path}/text.txt --lm_steps 0 --mle_steps 1 --adversarial_steps 0 --use_cpu"
    assert main(f"{train} --hidden_size 8 --discriminator_steps 0 --output_dir {tmp_path}/a".split()) == 0
    again = f"--model {tmp_path}/a --discriminator {tmp_path}/masked --discriminator_steps 1 --output_dir {tmp_path}/b"
    assert main(f"{train} {again}".split()) == 0
    assert MaskGANDiscriminator.from_pretrained(tmp_path / "b").config.kind == "ratio"
    capsys.readouterr()
    assert (
        main(["fill", "--model", f"{tmp_path}/a", "--discriminator", f"{tmp_path}/masked", "--explain", "a <blank>"])
        == 0
    )
    assert "discriminator" in capsys.readouterr().out
