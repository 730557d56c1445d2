"""Checkpoints that earlier releases saved. Never write them again: a new format gets a new folder."""

import json
from pathlib import Path

import pytest
from transformers import pipeline

FOLDERS = sorted(path.parent for path in (Path(__file__).parent / "saved").glob("*/*/config.json"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_a_saved_model_opens_whole_and_computes_what_it_did(folder):
    expected = json.loads((folder / "expected.json").read_text())
    tokens = pipeline("text-infilling", model=str(folder)).explain(expected["input"], expected.get("label"))
    for name in ("probability", "discriminator", "baseline"):
        assert [token[name] for token in tokens] == pytest.approx(expected[name], rel=1e-3, abs=1e-7)
