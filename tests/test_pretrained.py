"""Real checkpoints. These download, so they run only with `pytest -m pretrained`."""

import pytest
from transformers import pipeline

from maskgan_hf import MaskGANModel, MaskGANTrainer, MaskGANTrainingArguments

pytestmark = pytest.mark.pretrained

TEXTS = ["The film was far too long.", "We left the cinema before the end.", "Her acting saves the story."]


def test_plain_t5_fills_blanks_and_keeps_what_it_cannot_read():
    fill = pipeline("text-infilling", model="google-t5/t5-small")
    (result,) = fill("😍 {東京}\n\nThank you very <blank:1> for your help.")
    assert result["sequence"] == "😍 {東京}\n\nThank you very much for your help."
    assert fill("The capital of France is <blank>.", candidates=["a banana", "Paris"])[0]["fills"][0]["text"] == "Paris"


@pytest.mark.parametrize(
    ("name", "settings"),
    [("google-t5/t5-small", {}), ("distilbert/distilgpt2", {}), ("HuggingFaceTB/SmolLM2-135M", {"lora_rank": 4})],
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
