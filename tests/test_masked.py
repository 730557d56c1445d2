"""Masked language models. The oracle is the wrapped model itself, called on token ids."""

import math
from collections import Counter
from copy import deepcopy
from itertools import product

import pytest
import torch
import transformers as hf
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import MASKED, base_model, batch_for, build, masked_model, tokenizer_for, trainer_for
from transformers import pipeline

from maskgan_hf import MaskGANGenerator, MaskGANModel, Reinforce, Samples, objectives
from maskgan_hf.data.layouts import Batch, Example
from maskgan_hf.data.vocabulary import Vocabulary
from maskgan_hf.infilling.scoring import neighbour_log_probs

CLS, SEP, MASK = 1, 2, 3


def by_hand(base, text, hidden):
    """The log-probability of each hidden token, with the earlier ones written and the later ones masked."""
    found = []
    for place in hidden:
        shown = [MASK if index in hidden and index >= place else token for index, token in enumerate(text)]
        logits = base(torch.tensor([[CLS, *shown, SEP]])).logits[0, place + 1]
        found.append(logits[text[place]] - logits[MASK + 1 :].logsumexp(0))
    return torch.stack(found)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("modernbert", {"local_attention": 4}),
        ("bert", {}),
        ("roberta", {}),
        ("distilbert", {"hidden_dim": 32}),
        ("albert", {"embedding_size": 8}),
        ("electra", {"embedding_size": 8}),
        ("deberta-v2", {"relative_attention": True}),
        ("fnet", {}),  # which takes no attention mask, and so cannot be padded
    ],
)
def test_fills_score_as_the_model_itself_scores_them_from_left_to_right(kind, options):
    tokenizer = tokenizer_for("layout")
    base = masked_model(kind, tokenizer, **options)
    generator = MaskGANGenerator.from_backbone(deepcopy(base), tokenizer)
    short, long = Example([[30], [33], []], [[31, 32], [34]], [0, 0]), Example([[], [40] * 9], [[41]], [0])
    batch = generator.backbone.layout.batch([short, long])
    expected = torch.cat([by_hand(base, short.tokens, [1, 2, 4]), by_hand(base, long.tokens, [0])])
    torch.testing.assert_close(generator(*batch).log_prob[batch.blanks], expected, atol=1e-4, rtol=1e-4)


@given(st.lists(st.booleans(), min_size=1, max_size=12), st.integers(1, 5))
def test_a_subset_weighs_every_token_once_on_average(flags, most):
    size = max(sum(flags), 1)
    mask = torch.tensor([flags] * size)
    weights = objectives.subset_weights(mask, most, (torch.arange(size) + 0.5) / size)
    assert (weights > 0).sum(1).tolist() == [min(sum(flags), most)] * size
    torch.testing.assert_close(weights.mean(0), mask[0].float())


def test_the_mean_loss_over_subsets_is_the_whole_loss():
    model, _ = build("modernbert", scored_tokens=2, dropout=0.0)
    batch = model.generator.backbone.layout.batch([Example([[30], [33], []], [[31, 32, 35], [34, 36]], [0, 0])])
    losses = [model(*batch, noise=torch.full((1, 30), (start + 0.5) / 5)).loss for start in range(5)]
    assert len({loss.item() for loss in losses}) > 1
    torch.testing.assert_close(torch.stack(losses).mean(), model.generator(*batch).loss)


def three_token_game(reward, scored_tokens):
    """Three words, and all 27 ways to fill a blank of two tokens and a blank of one."""
    model, _ = build("modernbert", dropout=0.0, scored_tokens=scored_tokens)
    model.set_reward(reward)
    torch.nn.init.normal_(model.discriminator.head.weight)
    config, layout, words = model.generator.config, model.generator.backbone.layout, [30, 31, 32]
    config.reserved_ids = [token for token in range(config.vocab_size) if token not in words]
    real = Example([[31], [30], [32]], [[32, 30], [31]], [0, 0])
    outcomes = [real._replace(fills=[[first, second], [third]]) for first, second, third in product(words, repeat=3)]
    return model, layout.batch([real]), layout.batch(outcomes)


@pytest.mark.parametrize(("reward", "scored_tokens"), [("gain", 3), ("log_d", 3), ("gain", 2)])
def test_the_steps_expected_gradient_is_that_of_the_expected_reward(reward, scored_tokens, monkeypatch):
    model, real, outcomes = three_token_game(reward, scored_tokens)
    generator = model.generator
    chances = generator(*outcomes).log_prob.sum(1).exp()
    assert chances.sum().item() == pytest.approx(1, abs=1e-5)
    logits = model.discriminator(*outcomes[:4]).logits.detach()[outcomes.blanks].view(27, 3)
    totals = logits.mean(1) if reward == "gain" else logits.sigmoid().log().mean(1)
    parameters = [parameter for parameter in generator.parameters() if parameter.ndim == 2]
    exact = torch.autograd.grad(-(chances * totals).sum(), parameters, materialize_grads=True)

    estimate, starts = [torch.zeros_like(parameter) for parameter in parameters], 1 if scored_tokens == 3 else 3
    for row, start in product(range(27), range(starts)):
        filled = Batch(*(column[row : row + 1] for column in outcomes))
        nothing = torch.zeros(filled.targets.shape)
        drawn = Samples(real, filled, torch.tensor([0]), filled.blanks, nothing, nothing)
        monkeypatch.setattr(generator, "sample", lambda *args, drawn=drawn, **kwargs: drawn)
        step = {"count": 1, "reinforce": Reinforce(advantage_clip=99), "noise": torch.full((1, 30), (start + 0.5) / 3)}
        loss = model(*real, stage="adversarial", **step).losses["generator"]
        for total, gradient in zip(estimate, torch.autograd.grad(loss, parameters, materialize_grads=True)):
            total += chances[row].detach() * gradient / starts
    assert max(gradient.abs().max() for gradient in exact) > 1e-3
    torch.testing.assert_close(estimate, list(exact), atol=2e-5, rtol=1e-3)


def test_the_baseline_sees_earlier_tokens_and_never_its_own_or_a_later_one(monkeypatch):
    model, real, outcomes = three_token_game("gain", 3)
    nothing, seen = torch.zeros(outcomes.targets.shape), []
    drawn = Samples(real, outcomes, torch.zeros(27, dtype=torch.long), outcomes.blanks, nothing, nothing)
    monkeypatch.setattr(model.generator, "sample", lambda *args, **kwargs: drawn)
    model.critic.register_forward_hook(lambda module, inputs, values: seen.append(values))
    model(*real, stage="adversarial")
    values = seen[0][outcomes.blanks].view(3, 3, 3, 3)  # by the three tokens, and then the one that it is for

    def varies(token, with_token):
        return bool(values[..., token].std(with_token).max() > 1e-6)

    assert [[varies(token, other) for other in range(3)] for token in range(3)] == [
        [False, False, False],
        [True, False, False],
        [True, True, False],
    ]


def test_the_sampler_draws_each_outcome_as_often_as_the_model_says():
    model, real, outcomes = three_token_game("gain", 3)
    counts = Counter(map(str, model.generator.sample(real, num_samples=3000).filled.fills()))
    for fills, log_prob in zip(outcomes.fills(), model.generator(*outcomes).log_prob.sum(1).tolist()):
        expected = 3000 * math.exp(log_prob)
        assert abs(counts[str(fills)] - expected) <= 4.5 * expected**0.5 + 2


def test_the_discriminator_reads_both_ways_and_is_shown_where_the_fills_are():
    model, _ = build("modernbert")
    torch.nn.init.normal_(model.discriminator.backbone.added.weight)

    def first_verdict(kept, fills):
        batch = model.generator.backbone.layout.batch([Example(kept, fills, [0] * len(fills))])
        return model.discriminator(*batch[:4]).logits[0, 0].item()

    verdict = first_verdict([[30], [32], []], [[31], [33]])
    assert verdict != first_verdict([[30], [32], []], [[31], [34]])
    assert verdict != first_verdict([[30], [32, 33]], [[31]])


@pytest.mark.parametrize("family", MASKED)
def test_every_stage_trains_with_lora_and_the_save_explains_its_fills(family, tmp_path):
    model, tokenizer = build(family, lora_rank=2)
    batch = batch_for(model, tokenizer)
    before = model.generator(*batch).loss.item()
    steps = {"mle_steps": 20, "discriminator_steps": 2, "adversarial_steps": 2, "learning_rate": 2e-2}
    trainer = trainer_for((model, tokenizer), tmp_path, **steps)
    trainer.train()
    assert model.eval().generator(*batch).loss.item() < before - 0.2
    trainer.save_model()
    fill = pipeline("text-infilling", model=str(tmp_path))
    (result,) = fill("The <blank:2> sat.", num_candidates=2, seed=0)
    assert 0 < result["discriminator_score"] < 1
    assert all(math.isfinite(row["advantage"]) and 0 < row["discriminator"] < 1 for row in fill.explain(result))


@pytest.mark.parametrize("family", MASKED)
def test_a_plain_checkpoint_fills_at_once(family, tmp_path):
    for part in base_model(family):
        part.save_pretrained(tmp_path)
    fill = pipeline("text-infilling", model=str(tmp_path))
    (result,) = fill("the [MASK] cat <blank:2> on a <blank>.")
    assert result["sequence"].startswith("the [MASK] cat ")
    assert len(result["fills"][0]["text"].split()) == 2
    assert 0 < result["score"] < 1


def test_only_the_likeliest_lengths_are_written_out(monkeypatch):
    fill, shown = pipeline("text-infilling", model=build("modernbert")[0]), []
    backbone, run = fill.filler.generator.backbone, fill.filler.generator.backbone._run
    monkeypatch.setattr(backbone, "_run", lambda state: shown.append(len(state.text)) or run(state))
    fill("The <blank> sat on <blank> near <blank>.")
    assert sum(shown) <= 5 + 2 * 15 + 2  # of the 125 choices of length, two are written


def test_the_length_at_which_the_model_is_surest_wins():
    base, tokenizer = base_model("modernbert")
    fill = pipeline("text-infilling", model=base, tokenizer=tokenizer)
    backbone = fill.model.backbone
    words = Vocabulary(tokenizer).encode("cat dog bird")
    assert len(words) == 3

    def run(state):  # the first feature tells how long the row is, and the second the position
        lengths, positions = state.unpadded.sum(1, keepdim=True), torch.arange(state.text.shape[1])
        return torch.stack(torch.broadcast_tensors(lengths, positions), -1).float()

    def logits(hidden):
        rows = torch.zeros(len(hidden), backbone.config.vocab_size)
        for row, (length, position) in zip(rows, hidden.int().tolist()):
            if length == 7 and 2 <= position <= 4:  # [CLS] a ▢ ▢ ▢ . [SEP]
                row[words[position - 2]] = 20
        return rows

    backbone._run, backbone.logits = run, logits
    assert fill("a <blank>.")[0]["sequence"] == "a cat dog bird."


def test_a_fills_neighbours_are_scored_as_the_model_itself_scores_them():
    base, tokenizer = base_model("modernbert")
    generator = MaskGANGenerator.from_backbone(deepcopy(base), tokenizer)
    examples = [Example([[], [33], [35, 36]], [[31, 32], [34]], [0, 0]), Example([[], []], [[30]], [0])]
    log_probs = base(torch.tensor([[CLS, 31, 32, MASK, 34, MASK, 36, SEP]])).logits[0].log_softmax(-1)
    between, after = log_probs[3, 33].item(), log_probs[5, 35].item()
    first, second = neighbour_log_probs(generator, examples)
    assert first == pytest.approx([between, between + after], abs=0.01)
    assert second == [0]


@settings(max_examples=15)
@given(st.lists(st.sampled_from(["<blank>", "<blank:9>", "<blank:1-900>", "<blank:40t>"]), min_size=1, max_size=9))
def test_no_window_outgrows_the_models_positions(markers):
    tokenizer = tokenizer_for("layout")
    torch.manual_seed(0)
    fill = pipeline(
        "text-infilling", model=masked_model("roberta", tokenizer, max_position_embeddings=130), tokenizer=tokenizer
    )
    prompt = "The old cat sat. " * 20 + " The cat. ".join(markers) + " The old dog ran." * 20
    assert len(fill(prompt, do_sample=True, max_new_tokens=1000, seed=0)[0]["fills"]) == len(markers)


@pytest.mark.parametrize("text", ["it's an old-house (near)", "the cat, a dog.", "$12 東京!"])
def test_wordpiece_gets_its_spaces_back(text):
    vocabulary = Vocabulary(tokenizer_for("wordpiece"))
    assert vocabulary.decode(vocabulary.encode(text)).strip() == text.replace(" 東", "東")


def test_wordpiece_reads_the_rest_of_a_word_as_such():
    tokenizer = tokenizer_for("wordpiece")
    assert tokenizer.convert_ids_to_tokens(Vocabulary(tokenizer).encode("able cat", glued=True)) == ["##able", "cat"]


def test_a_model_without_case_starts_a_sentence_with_a_capital_if_the_text_does():
    fill = pipeline("text-infilling", model=build("bert")[0])
    assert fill("The cat sat. <blank> ran.", candidates=None, bad_words=list("0123456789東京"))[0]["sequence"][
        13
    ].isupper()
    assert fill("the cat sat. <blank> ran.")[0]["sequence"].islower()


def test_what_cannot_be_a_masked_backbone_is_refused(tmp_path):
    hf.BertConfig(is_decoder=True).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="set up as a decoder"):
        MaskGANModel.from_backbone(tmp_path)
    with pytest.raises(ValueError, match="no mask token"):
        MaskGANModel.from_backbone(base_model("modernbert")[0], tokenizer_for("unigram"))
    with pytest.raises(ValueError, match="no setting scored_tokens"):
        build("t5", scored_tokens=2)
