"""The README of a saved model, written from the `record` that training left in its config."""

import json
import re
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCardData

_NOTICE = "<!-- Each save writes this card anew. Delete this line to keep your own. -->"
_STAGES = {
    "lm": "Language model",
    "mle": "MaskMLE",
    "discriminator": "Discriminator warm-up",
    "adversarial": "Adversarial",
}
_TITLES = {
    "maskgan": "A MaskGAN that fills blanks in text",
    "maskgan_generator": "The generator of a MaskGAN, which fills blanks in text",
    "maskgan_discriminator": "The discriminator of a MaskGAN, which judges each token of a fill",
    "maskgan_critic": "The critic of a MaskGAN, which predicts the return from its discriminator's states",
}


def write_card(model: Any, folder: Path, repo_id: str | None = None) -> None:
    path = folder / "README.md"
    if not path.exists() or _NOTICE.encode() in path.read_bytes():
        path.write_text(_card(model, repo_id), encoding="utf-8")


def _card(model: Any, repo_id: str | None) -> str:
    network, record = getattr(model, "generator", model), model.config.record
    base_model = getattr(network.config, "base_model", None) or ""
    fills = hasattr(network, "policy_logits")
    metadata = ModelCardData(
        library_name="transformers",
        pipeline_tag="text-infilling" if fills else None,
        base_model=base_model if re.fullmatch(r"[\w.-]+/[\w.-]+", base_model) else None,
        tags=list(dict.fromkeys(["text-infilling", "maskgan", "maskgan_hf", *(model.model_tags or [])])),
    )
    about = [f"Its backbone is {_code(network.backbone.description)}."] if hasattr(network, "backbone") else []
    if record:
        data = _code(record["data"]) if record["data"] else "a dataset that its author has not named"
        about.append(f"It was trained with `maskgan_hf` on {data}.")
    if labels := getattr(network.config, "label_ids", None):
        about.append(f"It takes these labels: {', '.join(map(_code, labels))}.")
    sections = [
        f"---\n{metadata.to_yaml()}\n---",
        _NOTICE,
        f"# {_TITLES[model.config.model_type]}",
        " ".join(about),
        "## Use",
        _usage(fills, repo_id),
        "## Training",
        *(_training(record) if record else ["No training by `maskgan_hf` is on record."]),
        "## Limits",
        _limits(network.config, fills),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _usage(fills: bool, repo_id: str | None) -> str:
    name, place = json.dumps(repo_id or "."), "this repository" if repo_id else "this folder"
    if not fills:
        lines = ["from transformers import AutoModel", "", f"model = AutoModel.from_pretrained({name})  # {place}"]
    else:
        lines = ["from transformers import pipeline", "", f'fill = pipeline("text-infilling", model={name})  # {place}']
        lines.append('print(fill("It was <blank> and <blank:1>.")[0]["sequence"])')
    return "\n".join(["```python", "import maskgan_hf", *lines, "```"])


def _training(record: dict[str, Any]) -> list[str]:
    stages = [(stage, record["stages"][stage]) for stage in _STAGES if stage in record["stages"]]
    rows = [
        f"| {_STAGES[stage]} | {done['steps']:,} | {_figure(done, 'perplexity')} | {_figure(done, 'headline')} |"
        for stage, done in stages
    ]
    header = "| Stage | Steps | Perplexity of the true fills | Judge perplexity at the real text's variety |"
    settings = [f"| {name} | {value} |" for name, value in sorted(record["settings"].items())]
    return [
        "\n".join([header, "|---|---|---|---|", *rows]),
        " ".join(["Figures are on validation data.", record.get("outcome", "")]).strip(),
        "\n".join(["| Setting | Value |", "|---|---|", *settings]),
    ]


def _limits(config: Any, fills: bool) -> str:
    if not fills:
        return "It has seen the fills of one generator only, so it is no detector of generated text in general."
    return (
        f"The model sees about {config.window_length} tokens around a blank. Its fills are plausible, not true. "
        "They can repeat\nits training text, and they carry the biases of that text and of its backbone. "
        "Adversarial training gives up\nperplexity of the true fills for better samples at the same variety."
    )


def _figure(stage: dict[str, Any], name: str) -> str:
    return "" if stage.get(name) is None else f"{stage[name]:.1f}"


def _code(text: str) -> str:
    """Inline code, in which no name can turn into markup."""
    return "`" + re.sub(r"[`\s]+", " ", text).strip() + "`"
