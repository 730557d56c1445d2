"""Nothing is lost, and nothing damaged is loaded."""

import json
import os
import signal

import pytest
from safetensors.torch import load_file, save_file
from tiny import ONE_OF_EACH, TEXTS, build, same, trainer_for, weights
from transformers import TrainerCallback

from maskgan_hf import MaskGANModel

RUN = {"lm_steps": 2, "mle_steps": 2, "discriminator_steps": 2, "adversarial_steps": 3, "baseline": "moving_average"}
SAVING = {"save_strategy": "steps", "save_steps": 1, "save_total_limit": None}


def start(folder, family="lstm", **settings):
    return trainer_for(build(family), folder, TEXTS[:12], **RUN | settings)  # three steps make an epoch


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    trainer = start(tmp_path_factory.mktemp("finished"))
    trainer.train()
    return weights(trainer.model)


@pytest.mark.parametrize("family", ONE_OF_EACH)
def test_resuming_from_any_step_is_exact(family, tmp_path):
    whole = start(tmp_path / "whole", family, **SAVING)
    whole.train()
    for step in range(1, whole.args.max_steps + 1):
        resumed = start(tmp_path / str(step), family)
        resumed.train(tmp_path / "whole" / f"checkpoint-{step}")
        assert same(weights(resumed.model), weights(whole.model)), step
        assert resumed.model.discriminator.config.trained


@pytest.mark.parametrize(("number", "ending"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_saves_first(number, ending, finished, tmp_path):
    class Interrupt(TrainerCallback):
        def on_step_begin(self, args, state, control, **kwargs):
            if state.global_step == 4:
                os.kill(os.getpid(), number)

    handler = signal.getsignal(number)
    with pytest.raises(ending):
        start(tmp_path, callbacks=[Interrupt()]).train()
    assert signal.getsignal(number) is handler
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-5"]
    resumed = start(tmp_path)
    resumed.train(resume_from_checkpoint=True)
    assert same(weights(resumed.model), finished)


def test_the_last_whole_checkpoint_survives_a_full_disk(finished, tmp_path):
    trainer = start(tmp_path, **SAVING | {"save_total_limit": 1})
    save = trainer._save_optimizer_and_scheduler

    def fail_later(folder):
        if trainer.state.global_step == 3:
            raise OSError(28, "No space left on device")
        save(folder)

    trainer._save_optimizer_and_scheduler = fail_later
    with pytest.raises(OSError, match="earlier checkpoints are whole"):
        trainer.train()
    resumed = start(tmp_path)
    resumed.train(resume_from_checkpoint=True)
    assert same(weights(resumed.model), finished)


def test_a_run_does_not_overwrite_another_unasked(tmp_path):
    start(tmp_path, **SAVING).train()
    with pytest.raises(ValueError, match="already holds"):
        start(tmp_path).train()
    with pytest.raises(ValueError, match=r"other stages.*lm_steps=2"):
        start(tmp_path, lm_steps=0).train(resume_from_checkpoint=True)
    start(tmp_path, overwrite_output_dir=True).train()
    assert not list(tmp_path.glob("checkpoint-*"))


@pytest.mark.parametrize(
    ("damage", "message"), [("version", "format version 99"), ("cut", "damaged"), ("weight", "weights are missing")]
)
def test_a_damaged_model_is_an_error_and_never_random_weights(damage, message, tmp_path):
    build("lstm")[0].save_pretrained(tmp_path)
    config, tensors = tmp_path / "config.json", tmp_path / "model.safetensors"
    if damage == "version":
        config.write_text(json.dumps(json.loads(config.read_text()) | {"format_version": 99}))
    elif damage == "cut":
        tensors.write_bytes(tensors.read_bytes()[:-100])
    else:
        save_file(dict(list(load_file(tensors).items())[1:]), tmp_path / "fewer")
        (tmp_path / "fewer").replace(tensors)
    with pytest.raises((OSError, ValueError), match=message):
        MaskGANModel.from_pretrained(tmp_path)
