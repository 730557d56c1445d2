"""Uploads over HTTP to a stand-in for the Hub. Run as a script, this file is the user, in a fresh process."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from stand_in_hub import Hub

TOKEN = "hf_not_a_real_token"
OWN_CARD = b"# My own card\n"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("user")


@pytest.fixture(scope="module")
def hub(home):
    """After the user has pushed, and then loaded in two other processes."""
    with Hub() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = os.environ | {
            "HF_ENDPOINT": server.url,
            "HF_HOME": str(home / "cache"),
            "HF_TOKEN": TOKEN,
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_OFFLINE": "0",
        }
        try:
            for part in ("push", "load", "unaware"):
                subprocess.run([sys.executable, __file__, part], cwd=home, env=environment, check=True, timeout=300)
        finally:
            server.shutdown()
    return server


def seen_by(part, home):
    return json.loads((home / f"{part}.json").read_text())


@pytest.mark.parametrize("name", ["whole", "command", "pipeline", "generator", "discriminator", "critic"])
def test_an_upload_holds_the_model_and_nothing_else(name, hub):
    files = hub.files(f"me/{name}")
    tokenizer = set() if name == "critic" else {"tokenizer.json", "tokenizer_config.json"}
    assert files.keys() == {"README.md", "config.json", "model.safetensors", "modeling_maskgan.py", *tokenizer}
    assert all(part in files["README.md"].decode() for part in (f'"me/{name}"', "| Stage |", "## Limits"))
    assert not any(b"not for the Hub" in data or TOKEN.encode() in data for data in files.values())


def test_the_token_is_in_no_saved_file(hub, home):
    saved = [path.read_bytes() for path in (home / "out").rglob("*") if path.is_file()]
    assert saved
    assert not any(TOKEN.encode() in data for data in saved)


def test_what_was_pushed_is_what_loads(hub, home):
    assert seen_by("load", home)["trained"] == seen_by("push", home)["trained"]


@pytest.mark.parametrize("way", ["from_pretrained", "pipeline", "offline", "subfolder"])
def test_a_revision_or_a_subfolder_brings_its_own_tokenizer(way, hub, home):
    sizes = seen_by("push", home)
    assert seen_by("load", home)[way] == sizes["v1"] != sizes["main"]


def test_a_card_that_was_edited_on_the_hub_stays(hub):
    assert hub.files("me/edited")["README.md"].endswith(b"An edit.\n")
    assert hub.files("me/edited")["config.json"] == hub.files("me/versions")["config.json"]


def test_a_generated_card_on_the_hub_is_renewed(hub):
    assert b"The generator of" in hub.files("me/versions", "v1")["README.md"]
    assert b"The generator of" not in hub.files("me/versions")["README.md"]


@pytest.mark.parametrize("name", ["own-card", "own-card-of-run"])
def test_the_users_local_card_is_the_one_uploaded(name, hub, home):
    assert hub.files(f"me/{name}")["README.md"] == (home / name / "README.md").read_bytes() == OWN_CARD


@pytest.mark.parametrize("name", ["proposed", "proposed-by-pipeline", "proposed-by-trainer"])
def test_create_pr_leaves_main_alone(name, hub):
    assert not hub.files(f"me/{name}")
    assert "model.safetensors" in hub.files(f"me/{name}", "refs/pr/1")


def test_the_other_arguments_of_a_save_reach_the_hub(hub):
    assert hub.headers["me/proposed"] == {"summary": "A message", "description": "A description"}
    asked = hub.created["me/proposed"]
    assert asked.get("private") or asked.get("visibility") == "private"


def test_shards_are_not_hidden_by_an_earlier_single_file(hub):
    assert "model.safetensors" not in hub.files("me/sharded")
    assert "model.safetensors.index.json" in hub.files("me/sharded")


def push_a_trained_model():
    from tiny import build, trainer_for
    from transformers import pipeline

    from maskgan_command import main

    to_hub = {"push_to_hub": True, "hub_model_id": "me/whole", "hub_token": TOKEN, "save_strategy": "steps"}
    trainer = trainer_for(build("t5"), "out", mle_steps=1, adversarial_steps=1, save_steps=1, **to_hub)
    Path("out").mkdir(exist_ok=True)
    Path("out/private.txt").write_text("not for the Hub")
    trainer.train()
    trainer.push_to_hub()
    fill = pipeline("text-infilling", model=trainer.model, tokenizer=trainer.processing_class)
    fill.push_to_hub("me/pipeline")
    networks = {name: getattr(trainer.model, name) for name in ("generator", "discriminator", "critic")}
    for name, network in networks.items():
        network.push_to_hub(f"me/{name}")

    Path("texts.txt").write_text("a secret, not for the Hub\n" * 50)
    Path("own-card-of-run").mkdir()
    Path("own-card-of-run/README.md").write_bytes(OWN_CARD)
    steps = "--hidden_size 8 --lm_steps 0 --mle_steps 1 --discriminator_steps 0 --adversarial_steps 0 --use_cpu"
    for name in ("command", "own-card-of-run"):
        flags = f"--train_file texts.txt --output_dir {name} --push_to_hub --hub_model_id me/{name} {steps}"
        assert main(["train", *flags.split()]) == 0
    trainer_for(build("word"), "proposal", mle_steps=1, hub_model_id="me/proposed-by-trainer").push_to_hub(
        create_pr=True
    )
    return {"trained": fingerprint(fill, networks)}


def push_versions_and_cards():
    from huggingface_hub import HfApi
    from tiny import build
    from transformers import pipeline

    api, old, new = HfApi(), build("word")[0].generator, build("lstm")[0]
    old.push_to_hub("me/versions")
    api.create_branch("me/versions", branch="v1")
    new.push_to_hub("me/versions")

    new.push_to_hub("me/nested")
    old.save_pretrained("inner")
    api.upload_folder(repo_id="me/nested", folder_path="inner", path_in_repo="inner")

    old.push_to_hub("me/edited")
    card = Path(api.hf_hub_download("me/edited", "README.md")).read_bytes() + b"An edit.\n"
    api.upload_file(repo_id="me/edited", path_or_fileobj=card, path_in_repo="README.md")
    new.push_to_hub("me/edited")

    Path("own-card").mkdir()
    Path("own-card/README.md").write_bytes(OWN_CARD)
    new.save_pretrained("own-card", push_to_hub=True)

    commit = {"commit_message": "A message", "commit_description": "A description", "private": True}
    new.save_pretrained("proposed", push_to_hub=True, create_pr=True, **commit)
    pipeline("text-infilling", model=new).save_pretrained("proposed-by-pipeline", push_to_hub=True, create_pr=True)

    new.push_to_hub("me/sharded")
    new.push_to_hub("me/sharded", max_shard_size="40KB")
    return {"v1": len(old.tokenizer), "main": len(new.tokenizer)}


def load():
    from huggingface_hub import hf_hub_download
    from transformers import AutoModel, pipeline

    from maskgan_hf import MaskGANGenerator

    fill = pipeline("text-infilling", model="me/whole")
    sampled = {"do_sample": True, "seed": 0}  # the whole model searches with an earlier generator
    (alone,) = pipeline("text-infilling", model="me/generator")("a <blank>", **sampled)
    assert alone["sequence"] == fill("a <blank>", **sampled)[0]["sequence"]
    for name in ("command", "critic"):
        card = Path(hf_hub_download(f"me/{name}", "README.md")).read_text(encoding="utf-8")
        exec(card.split("```python")[1].split("```")[0], {})
    networks = {name: AutoModel.from_pretrained(f"me/{name}") for name in ("generator", "discriminator", "critic")}

    version = {"revision": "v1", "cache_dir": "another-cache"}
    models = {
        "from_pretrained": MaskGANGenerator.from_pretrained("me/versions", **version),
        "offline": AutoModel.from_pretrained("me/versions", local_files_only=True, **version),
        "subfolder": AutoModel.from_pretrained("me/nested", subfolder="inner"),
    }
    fills = {way: pipeline("text-infilling", model=model) for way, model in models.items()}
    fills["pipeline"] = pipeline("text-infilling", model="me/versions", revision="v1")
    return {"trained": fingerprint(fill, networks)} | {way: len(fill.tokenizer) for way, fill in fills.items()}


def load_without_importing_the_package():
    from transformers import AutoModel

    assert type(AutoModel.from_pretrained("me/whole", trust_remote_code=True)).__name__ == "MaskGANModel"
    return {}


def fingerprint(fill, networks):
    sums = [f"{sum(p.double().sum() for p in network.parameters()):.6f}" for network in networks.values()]
    return [fill("The <blank:2> sat.")[0]["sequence"], sums]


if __name__ == "__main__":
    parts = {
        "push": lambda: push_a_trained_model() | push_versions_and_cards(),
        "load": load,
        "unaware": load_without_importing_the_package,
    }
    Path(f"{sys.argv[1]}.json").write_text(json.dumps(parts[sys.argv[1]]()))
