"""The README of a saved model, written from what its run did and measured."""

import re
from typing import Any

from huggingface_hub import ModelCardData

from .schedule import STAGES

_STAGE_NAMES = ("Language model", "MaskMLE", "Discriminator warm-up", "Adversarial")
_SETTINGS = (
    "windowing mask_strategy mask_rate learning_rate generator_learning_rate discriminator_learning_rate baseline "
    "gamma discriminator_updates mle_weight seed"
)


def model_card(trainer: Any, repo_id: str | None = None) -> str:
    config, args, done = trainer.model.generator.config, trainer.args, trainer.state.global_step
    on_the_hub = config.base_model if re.fullmatch(r"[\w.-]+/[\w.-]+", config.base_model or "") else None
    metadata = ModelCardData(
        library_name="transformers", base_model=on_the_hub, tags=["text-infilling", "maskgan", "maskgan_hf"]
    )
    backbone = _code(trainer.model.generator.backbone.description)
    settings = {
        "window_length": config.window_length,
        "batch size": args.train_batch_size * args.gradient_accumulation_steps * args.world_size,
        **({"lora_rank": config.lora_rank} if config.lora_rank else {}),
        **{name: getattr(args, name) for name in _SETTINGS.split()},
    }
    data = _code(trainer.data_name) if trainer.data_name else "a dataset that its author has not named"
    return f"""---
{metadata.to_yaml()}
---

# A MaskGAN that fills blanks in text

Its backbone is {backbone}. It was trained with `maskgan_hf` on {data}.

## Use

```python
import maskgan_hf
from transformers import pipeline

fill = pipeline("text-infilling", model={repo_id or "."!r})  # {"this repository" if repo_id else "this folder"}
print(fill("It was <blank> and <blank:1>.")[0]["sequence"])
```

## Training

| Stage | Steps | Validation perplexity of the true fills |
|---|---|---|
{chr(10).join(_stage_rows(trainer, done))}

| Setting | Value |
|---|---|
{chr(10).join(f"| {name} | {value} |" for name, value in settings.items())}

## Limits

The model sees about {config.window_length} tokens around a blank. Its fills are plausible, not true. They can repeat
its training text, and they carry the biases of that text and of its backbone. Adversarial training gives up some
perplexity, and some variety, for fills that the discriminator takes for real.
"""


def _stage_rows(trainer: Any, done: int) -> list[str]:
    measured = {log["step"]: log["eval_perplexity"] for log in trainer.state.log_history if "eval_perplexity" in log}
    rows = []
    for stage, name in zip(STAGES, _STAGE_NAMES):
        steps = trainer.schedule.steps[stage]
        if (end := min(steps.stop, done)) > steps.start:
            shown = end in measured and stage in ("mle", "adversarial")
            rows.append(f"| {name} | {end - steps.start:,} | {f'{measured[end]:.1f}' if shown else ''} |")
    return rows


def _code(text: str) -> str:
    """Inline code, in which no name can turn into markup."""
    return "`" + re.sub(r"[`\s]+", " ", text).strip() + "`"
