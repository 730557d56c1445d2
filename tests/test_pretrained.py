"""Real checkpoints. These download, so they run only with `pytest -m pretrained`."""

import re

import pytest
from transformers import pipeline

from maskgan_hf import MaskGANModel, MaskGANTrainer, MaskGANTrainingArguments, augment

pytestmark = pytest.mark.pretrained

TEXTS = ["The film was far too long.", "We left the cinema before the end.", "Her acting saves the story."]


def test_plain_t5_fills_blanks_and_keeps_what_it_cannot_read():
    fill = pipeline("text-infilling", model="google-t5/t5-small")
    (result,) = fill("😍 {東京}\n\nThank you very <blank:1> for your help.")
    assert result["sequence"] == "😍 {東京}\n\nThank you very much for your help."
    assert fill("The capital of France is <blank>.", candidates=["a banana", "Paris"])[0]["fills"][0]["text"] == "Paris"


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("google-t5/t5-small", {}),
        ("distilbert/distilgpt2", {"discriminator": "copy"}),
        ("HuggingFaceTB/SmolLM2-135M", {"lora_rank": 4, "discriminator": "copy"}),
        ("distilbert/distilroberta-base", {}),
    ],
)
def test_a_few_steps_on_real_weights(name, settings, tmp_path):
    steps = {"mle_steps": 8, "discriminator_steps": 1, "adversarial_steps": 1, "per_device_train_batch_size": 3}
    args = MaskGANTrainingArguments(tmp_path, **steps, save_strategy="no", disable_tqdm=True)
    model = MaskGANModel.from_backbone(name, window_length=16, **settings)
    trainer = MaskGANTrainer(model, args, train_dataset=TEXTS, eval_dataset=TEXTS)
    before = trainer.evaluate()["eval_perplexity"]
    trainer.train()
    assert trainer.evaluate()["eval_perplexity"] < before
    trainer.save_model()
    (result,) = pipeline("text-infilling", model=str(tmp_path))("The film was <blank:2>.", num_candidates=2, seed=0)
    assert len(result["sequence"].split()) == 5
    assert 0 < result["discriminator_score"] < 1


@pytest.fixture(scope="module")
def t5_base():
    return pipeline("text-infilling", model="google-t5/t5-base")


@pytest.mark.parametrize("prompt", ["Dear team, <blank:12>", "Hi all, <blank:12>", "The film begins <blank:30>."])
def test_a_long_blank_gets_real_words(t5_base, prompt):
    words = t5_base(prompt)[0]["fills"][0]["text"].split()
    assert all(re.fullmatch(r"[\w'’:-]+[,.!?]?", word) for word in words)
    assert sum(len(word) > 2 for word in words) >= len(words) / 2


@pytest.mark.parametrize(
    ("prompt", "pattern"),
    [
        ("Sarah Jane Smith called, so please call <blank:3> back.", ".* call Sarah Jane Smith back."),
        ("We are open from 9 a.m. and close at 5 <blank>, Monday to Friday.", r".* 5 p\.m\., Monday.*"),
        ("We flew to Bora <blank:1> for our honeymoon.", ".* Bora Bora .*"),
        ("He lives in <blank:1> <blank:1>, California.", r"He lives in [A-Z]\w+ [A-Z]\w+, California."),
        ("The <blank><blank> sat.", r"The( \w+){2,} sat\."),
        ("Our new running shoe is <blank:1>, <blank:1> and built to last.", r".* is (\w+), (?!\1)\w+ and .*"),
        ("It was very <blank:1> good.", "It was very (?!very|good).*"),
        ("The capital of Italy is <blank>", "The capital of Italy is Rome"),
    ],
)
def test_t5_base_gives_the_plain_answer(t5_base, prompt, pattern):
    assert re.fullmatch(pattern, t5_base(prompt)[0]["sequence"])


def test_candidates_at_the_end_of_a_text(t5_base):
    assert t5_base("The capital of Italy is <blank>", candidates=["the", "Rome"])[0]["fills"][0]["text"] == "Rome"


@pytest.mark.parametrize(
    "name",
    [
        "answerdotai/ModernBERT-base",
        "FacebookAI/roberta-base",
        "google-bert/bert-base-uncased",
        "FacebookAI/xlm-roberta-base",
    ],
)
def test_a_plain_masked_model_has_every_option(name):
    fill = pipeline("text-infilling", model=name)
    (result,) = fill("😍 [MASK]\n\nThank you very <blank:1> for your <blank:2-3>.")
    assert re.fullmatch(r"😍 \[MASK]\n\nThank you very much for your( \S+){2,3}\.", result["sequence"])
    assert fill.explain(result)[0]["probability"] > 0.5
    assert fill("The capital of Italy is <blank>", candidates=["the", "Rome"])[0]["fills"][0]["text"] == "Rome"
    assert len({row["sequence"] for row in fill("It was <blank>.", num_return_sequences=5)}) == 5
    samples = fill("It was <blank:2>.", do_sample=True, num_return_sequences=4, seed=0, bad_words=["not"])
    assert all(re.fullmatch(r"It was (?!not\b)\S+ (?!not\b)\S+\.", row["sequence"]) for row in samples)
    sentence = fill("Ann baked a cake. <blank> They all loved it.")[0]["fills"][0]["text"]
    assert re.fullmatch(r"[A-Z]\S*( \S+){2,}[.!?]", sentence)
    document = " ".join(TEXTS * 3000)
    assert "very much for" in fill(f"{document} Thank you very <blank> for your help. {document}")[0]["sequence"]
    assert not set(augment(TEXTS, fill)["text"]) & set(TEXTS)


def test_constraints_give_the_plain_answer():
    fill = pipeline("text-infilling", model="google-t5/t5-small")
    assert fill("It leaves at <blank>.", pattern=r"\d\d:\d\d")[0]["fills"][0]["text"] == "10:00"
    assert "an umbrella" in fill("It rained, so she <blank>.", force_words=["umbrella"])[0]["sequence"]
    (best, _) = fill("The doctor listened to my chest with a <blank>.", candidates=["car", "stethoscope"])
    assert best["fills"][0]["candidates"][1]["probability"] > 0.1


def test_modernbert_reads_layout():
    fill = pipeline("text-infilling", model="answerdotai/ModernBERT-base")
    prompts = {
        "def area(width, height):\n    return <blank>\n": "width * height",
        "| Language | Country |\n|---|---|\n| German | Germany |\n| Polish | <blank> |": "Poland",
        "User: My laptop won't turn on.\nSupport: <blank>\nUser: Yes, it is plugged in.": "Is your laptop plugged in?",
    }
    assert [results[0]["fills"][0]["text"] for results in fill(list(prompts))] == list(prompts.values())
