"""Writing a card from the `record` that training left in the config. It claims nothing that the record does not."""

import json
import re
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCardData
from transformers import PreTrainedConfig, PreTrainedModel

from ..quoting import printable, public_name
from .notice import UNSIGNED_NOTICE, signed

CARD_NAME = "README.md"

Record = dict[str, Any]

_STAGES = {
    "lm": "Language model",
    "mle": "MaskMLE",
    "discriminator": "Discriminator warm-up",
    "critic": "Critic warm-up",
    "adversarial": "Adversarial",
}
_TITLES = {
    "maskgan": "A MaskGAN that fills blanks in text",
    "maskgan_generator": "The generator of a MaskGAN, which fills blanks in text",
    "maskgan_discriminator": "The discriminator of a MaskGAN, which judges each token of a fill",
    "maskgan_critic": "The critic of a MaskGAN, which predicts the return from its discriminator's states",
}
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_MARKUP = re.compile(r"[<>`*|\\&#~$@]|\]\s*[(\[:]|://|www\.|(?<!\w)_")


def write_card(model: PreTrainedModel, folder: Path, repo_id: str | None = None) -> None:
    """Into a folder that has no card."""
    (folder / CARD_NAME).write_text(signed(_card(model, repo_id)), encoding="utf-8")


def _card(model: PreTrainedModel, repo_id: str | None) -> str:
    network = getattr(model, "generator", model)
    kind = model.config.model_type
    fills = kind in ("maskgan", "maskgan_generator")
    record = model.config.record or network.config.record or {}
    runs = [run for run in [*record.get("earlier", []), record] if run.get("stages")]
    sections = [
        f"---\n{_metadata(model, network.config).to_yaml()}\n---",
        UNSIGNED_NOTICE,
        f"# {_TITLES[kind]}",
        _about(network, getattr(model, "discriminator", None), runs),
        "## Use",
        _usage(fills, repo_id),
        "## Training",
        *_training(runs, kind),
        "## Limits",
        _limits(network.config, runs) if fills else _limits_of_a_judgement(network.config, runs),
    ]
    card = "\n\n".join(section for section in sections if section) + "\n"
    return card.encode(errors="backslashreplace").decode()  # a file's name need not be valid Unicode


def _metadata(model: PreTrainedModel, config: PreTrainedConfig) -> ModelCardData:
    """With no `pipeline_tag`, because none of the Hub's tasks is this one."""
    base_model = getattr(config, "base_model", None) or ""
    return ModelCardData(
        library_name="transformers",
        base_model=base_model if _HUB_ID.fullmatch(base_model) else None,
        tags=list(dict.fromkeys(["text-infilling", "maskgan", "maskgan_hf", *(model.model_tags or [])])),
    )


def _about(network: PreTrainedModel, discriminator: PreTrainedModel | None, runs: list[Record]) -> str:
    sentences = []
    if hasattr(network, "backbone"):
        sentences.append(f"Its backbone is {_code(public_name(network.backbone.description))}.")
    if discriminator is not None and discriminator.config.kind == "ratio":
        name = _code(public_name(discriminator.backbone.description))
        sentences.append(f"Its discriminator is {name}, as a likelihood ratio with a learned correction.")
    if runs:
        sources = dict.fromkeys(map(_data, runs))
        sentences.append(f"It was trained with `maskgan_hf` on {', then on '.join(sources)}.")
    if labels := getattr(network.config, "label_ids", None):
        sentences.append(f"It takes these labels: {', '.join(map(_code, labels))}.")
    return " ".join(sentences)


def _data(run: Record) -> str:
    return _code(public_name(run["data"])) if run.get("data") else "a dataset that its author has not named"


def _usage(fills: bool, repo_id: str | None) -> str:
    name, place = json.dumps(repo_id or "."), "this repository" if repo_id else "this folder"
    if fills:
        lines = [
            "from transformers import pipeline",
            "",
            f'fill = pipeline("text-infilling", model={name})  # {place}',
            'print(fill("It was <blank> and <blank:1>.")[0]["sequence"])',
        ]
    else:
        lines = ["from transformers import AutoModel", "", f"model = AutoModel.from_pretrained({name})  # {place}"]
    return "\n".join(["```python", "import maskgan_hf", *lines, "```"])


def _training(runs: list[Record], kind: str) -> list[str]:
    if not runs:
        return ["No training by `maskgan_hf` is on record."]
    sections = []
    for number, run in enumerate(runs, 1):
        if len(runs) > 1:
            sections.append(f"### Run {number}, on {_data(run)}")
        sections += [_stage_table(run, kind), _remarks(run), _settings_table(run)]
    return sections


def _stage_table(run: Record, kind: str) -> str:
    rows = [
        "| Stage | Steps | Perplexity of the true fills | Judge perplexity at the real text's variety |",
        "|---|---|---|---|",
    ]
    for stage, title in _STAGES.items():
        done = run.get("stages", {}).get(stage)
        if done is None:
            continue
        if stage == "adversarial" and not _has_discriminator(run):
            title = "Reinforcement learning on its author's reward functions"
        cells = [title, _steps(run, stage, kind), _figure(done, "perplexity"), _figure(done, "headline")]
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)


def _steps(run: Record, stage: str, kind: str) -> str:
    steps = run["stages"][stage]["steps"]
    kept = _kept_steps(run)
    if stage != "adversarial" or kept == steps or kind in ("maskgan_discriminator", "maskgan_critic"):
        return f"{steps:,}"
    if kind == "maskgan_generator":
        return f"{kept:,}"
    return f"{kept:,} for the generator, of {steps:,}"


def _kept_steps(run: Record) -> int:
    """The steps of the last stage that the saved generator went through. `keep_best` may have undone some."""
    done = run.get("stages", {}).get("adversarial", {})
    if "generator_steps" in done:
        return done["generator_steps"]
    # A record of version 0.2 says so only in words.
    if "The generator is the one from before it." in run.get("outcome", ""):
        return 0
    return done.get("steps", 0)


def _has_discriminator(run: Record) -> bool:
    return run.get("settings", {}).get("reward") != "none"


def _remarks(run: Record) -> str:
    stages = run.get("stages", {}).values()
    sentences = []
    if any(_figure(done, name) for done in stages for name in ("perplexity", "headline")):
        sentences.append("Figures are on validation data.")
    if run.get("outcome"):
        sentences.append(_text(run["outcome"]))
    return " ".join(sentences)


def _settings_table(run: Record) -> str:
    rows = ["| Setting | Value |", "|---|---|"]
    for name, value in sorted(run.get("settings", {}).items()):
        cells = [_text(text).replace("|", r"\|") for text in (name, public_name(str(value)))]
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)


def _limits(config: PreTrainedConfig, runs: list[Record]) -> str:
    sentences = [
        f"The model sees about {config.window_length} tokens around a blank.",
        "Its fills are plausible, not true.",
        "They can repeat its training text, and they carry the biases of that text and of its backbone.",
    ]
    if any(_has_discriminator(run) and _kept_steps(run) for run in runs):
        sentences.append("Adversarial training aims at better samples, and gives up perplexity of the true fills.")
    return "\n".join(sentences)


def _limits_of_a_judgement(config: PreTrainedConfig, runs: list[Record]) -> str:
    """For a discriminator or a critic."""
    stages = {stage for run in runs for stage in run.get("stages", {})}
    if stages <= {"lm", "mle"} and getattr(config, "kind", None) == "ratio":
        return "It has not been trained, so its scores are its backbone's own likelihoods."
    if stages <= {"lm", "mle"}:
        return "No training of this network is on record, so its outputs may mean nothing."
    return "It has seen the fills of one generator only, so it is no detector of generated text in general."


def _figure(stage: dict[str, Any], name: str) -> str:
    return "" if stage.get(name) is None else f"{stage[name]:.1f}"


def _text(text: str) -> str:
    """As it is, or as code if Markdown would make anything else of it."""
    return _code(text) if _MARKUP.search(text) else " ".join(printable(text).split())


def _code(text: str) -> str:
    """Inline code, in which no name can turn into markup."""
    text = " ".join(printable(text).replace("`", "'").split())
    return f"`{text or ' '}`"
