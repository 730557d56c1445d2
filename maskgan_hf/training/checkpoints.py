"""Telling whole checkpoints from torn ones, and one run's folder from another's."""

import json
from pathlib import Path
from typing import Any

_SIGNS_OF_A_RUN = ("config.json", "*.safetensors", "checkpoint-*", "mle")


def list_checkpoints(folder: Path) -> list[Path]:
    return [path for path in folder.glob("checkpoint-*") if path.is_dir() and path.name.partition("-")[2].isdigit()]


def saved_step(checkpoint: Path) -> int | None:
    """None unless the checkpoint is whole. Trainer writes this file last."""
    try:
        return json.loads((checkpoint / "trainer_state.json").read_text(encoding="utf-8"))["global_step"]
    except (OSError, ValueError, KeyError):
        return None


def find_checkpoint(args: Any, asked: str | Path | bool | None = None) -> str | None:
    """The checkpoint to resume from, or None for a new run. True, or a run's folder, stands for its latest."""
    asked = asked or args.resume_from_checkpoint
    if not asked or str(asked).lower() == "false":
        _check_is_free(args)
        return None
    output = Path(args.output_dir)
    folder = output if str(asked).lower() == "true" else Path(str(asked))
    whole = {step: path for path in list_checkpoints(folder) or [folder] if (step := saved_step(path)) is not None}
    if not whole:
        raise FileNotFoundError(f"{folder} holds no whole checkpoint to resume from.")
    checkpoint = whole[max(whole)]
    if not (any(checkpoint.glob("optimizer*")) and (checkpoint / "scheduler.pt").is_file()):
        raise FileNotFoundError(
            f"{checkpoint} has no optimizer state to resume from. To train it further, use --model."
        )
    if checkpoint.resolve().parent != output.resolve():
        _check_is_free(args)
    return str(checkpoint)


def _check_is_free(args: Any) -> None:
    folder = Path(args.output_dir)
    if folder.is_file():
        raise ValueError(f"output_dir {folder} is a file. Name a folder.")
    if not args.overwrite_output_dir and any(any(folder.glob(sign)) for sign in _SIGNS_OF_A_RUN):
        raise ValueError(
            f"{folder} already holds a model or a run. Choose another output_dir, continue the run with "
            "resume_from_checkpoint, or replace it with overwrite_output_dir."
        )
