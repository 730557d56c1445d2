"""Every stage and every mode of the pipeline on a simulated accelerator, and how often the host waits for it.

The simulation cannot be undone, so it has a process of its own. Run as a script, this file is that process.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

FAMILIES = ["lstm", "t5", "gpt2", "modernbert"]  # test_backbone_devices.py has the others' passes
MODES = {
    "greedy": {"num_beams": 1},
    "beams": {"num_return_sequences": 3},
    "samples": {"do_sample": True, "seed": 0, "top_p": 0.9, "repetition_penalty": 1.2},
    "sampled beams": {"do_sample": True, "seed": 0, "num_beams": 2, "top_k": 0},
    "discriminator's choice": {"num_candidates": 2, "seed": 0},
    "banned words": {"bad_words": ["cat", "dog", "the", "a"], "num_beams": 1},
    "candidates": {"candidates": ["cat", "old dog"]},
}
PROMPTS = ["The <blank:2> sat on a <blank>.", "a dog <blank:3t>"]

pytestmark = pytest.mark.skipif(not torch.__version__.startswith("2.13"), reason="the simulation needs torch 2.13")


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    subprocess.run([sys.executable, __file__], cwd=folder, check=True, timeout=600)
    return json.loads((folder / "seen.json").read_text())


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("loop", ["trainer", "bf16 trainer", "own loop"])
def test_a_step_seldom_waits_for_the_device(seen, family, loop):
    steps = seen[family][loop]
    assert {step["stage"] for step in steps} >= {"mle", "discriminator", "adversarial"}
    for step in steps:
        free_lengths = family not in ("lstm", "modernbert") and step["stage"] != "mle"
        assert step["reads"] <= (step["tokens"] / 4 if free_lengths else 2), step


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("mode", MODES)
def test_the_pipeline_gives_the_cpus_fills_with_few_reads(seen, family, mode):
    call = seen[family][mode]
    assert call["fills"] == call["fills on the CPU"]
    for_candidates = 12 if family == "modernbert" else 8
    assert call["reads"] <= (for_candidates if mode == "candidates" else 3 * call["tokens"])


@pytest.mark.parametrize("family", FAMILIES)
def test_the_device_samples_and_learns_what_the_cpu_does(seen, family):
    assert seen[family]["largest difference of gradients"] < 1e-4


@pytest.mark.parametrize("family", FAMILIES)
def test_models_can_be_moved_and_wrapped_on_the_device(seen, family):
    assert seen[family]["devices around a generator"] == ["sim"]
    assert seen[family]["fill after a move"] == seen[family]["fill before a move"]


def test_a_pretrained_discriminator_and_constraints_give_the_cpus_results(seen):
    on_cpu, on_device = seen["ratio"]
    assert on_cpu == on_device


def test_a_plain_checkpoint_can_be_moved_under_its_pipeline(seen):
    before, after, device = seen["plain"]
    assert (after, device) == (before, "sim")


class Counted:
    """Counts a generator's decoding steps, and the host's reads, since the last `take`."""

    def __init__(self, generator, seen):
        self.seen, self.reads, self.tokens, step = seen, 0, 0, generator.step

        def counted_step(*args, **kwargs):
            self.tokens += 1
            return step(*args, **kwargs)

        generator.step = counted_step

    def take(self):
        counts = {"reads": self.seen.totals["read"] - self.reads, "tokens": self.tokens}
        self.reads, self.tokens = self.seen.totals["read"], 0
        return counts


def quick_to_close(family):
    """The worst case for reads for each token: fills end long before the first check."""
    model, tokenizer = build(family, dropout=0.0)
    lean_to_closing(model, 6.0)
    return model, tokenizer


def in_the_trainer(family, **settings):
    model, tokenizer = quick_to_close(family)
    stages = {"lm_steps": 3, "mle_steps": 3, "discriminator_steps": 3, "adversarial_steps": 3}
    trainer = trainer_for((model, tokenizer), f"{family}{len(settings)}", use_cpu=False, **stages, **settings)
    at_start = {}

    class Watch(TrainerCallback):
        def on_step_begin(self, args, state, control, **kwargs):
            at_start[state.global_step] = counted.take()  # of the whole step before, and what came after it

    trainer.add_callback(Watch())
    with second_device.counting() as reads:
        counted = Counted(model.generator, reads)
        trainer.train()
    assert model.device.type == "sim"
    # The middle step of each stage: the others begin or end one, and so save and log.
    return [{"stage": stage, **at_start[steps[2]]} for stage, steps in trainer.schedule.steps.items() if steps]


def in_an_own_loop(family):
    model = quick_to_close(family)[0].to("sim").train()
    batch = {name: tensor.to("sim") for name, tensor in MaskGANDataCollator(model)(TEXTS[:4]).items()}
    steps = []
    with second_device.counting() as reads:
        counted = Counted(model.generator, reads)
        for stage in ("mle", "discriminator", "adversarial"):
            model(**batch, stage=stage).loss.backward()
            steps.append({"stage": stage, **counted.take()})
    return steps


def difference_of_gradients(family):
    gradients = []
    for device in ("cpu", "sim"):
        model, tokenizer = build(family, dropout=0.0)
        lean_to_closing(model, 4.0)
        model.set_reward("gain")
        batch = batch_for(model, tokenizer)
        noise = noise_for(model, batch, 2).to(device)
        settings = {"noise": noise, "reinforce": Reinforce(num_samples=2, mle_weight=0.5)}
        model.to(device).train()(*batch.to(device), stage="adversarial", **settings).loss.backward()
        gradients.append(torch.cat([parameter.grad.to_dense().cpu().flatten() for parameter in model.parameters()]))
    return (gradients[0] - gradients[1]).abs().max().item()


def in_the_pipeline(family):
    def sequences(fill, **options):
        rows = fill(PROMPTS, max_new_tokens=3, **options)
        return [[result["sequence"] for result in results] for results in rows]

    model, _ = build(family)
    model.discriminator.config.trained = True
    fill = pipeline("text-infilling", model=model, device="cpu")
    calls = {mode: {"fills on the CPU": sequences(fill, **options)} for mode, options in MODES.items()}
    before = [sequences(fill), round(fill.explain("the cat")[0]["advantage"], 3)]
    model.to("sim")
    after = [sequences(fill), round(fill.explain("the cat")[0]["advantage"], 3)]
    whole = MaskGANModel.from_generator(model.generator)
    with second_device.counting() as reads:
        counted = Counted(model.generator, reads)
        for mode, options in MODES.items():
            calls[mode] |= {"fills": sequences(fill, **options), **counted.take()}
    devices = sorted({tensor.device.type for tensor in whole.state_dict().values()})
    return calls | {"fill before a move": before, "fill after a move": after, "devices around a generator": devices}


def with_a_pretrained_discriminator():
    """Fills that need every stage, and the discriminator's loss, on each device."""
    found = []
    for device in ("cpu", "sim"):
        model, tokenizer = build_with_ratio("t5", dropout=0.0)
        batch = batch_for(model, tokenizer)
        noise = noise_for(model, batch).to(device)
        output = model.to(device)(*batch.to(device), stage="adversarial", noise=noise)
        output.loss.backward()
        row = {"text": "<blank:x> sat on <blank> near <blank:x>", "blanks": [{}, {"pattern": "[a-d]{3}"}, {}]}
        (best,) = pipeline("text-infilling", model=model, device=device, max_new_tokens=3)(row)
        found.append([best["sequence"], round(output.losses["discriminator"].item(), 3)])
    return found


def with_a_plain_checkpoint():
    model, tokenizer = base_model("t5")
    fill = pipeline("text-infilling", model=model, tokenizer=tokenizer, device="cpu")
    before = fill(PROMPTS[1])[0]["sequence"]
    model.to("sim")
    return before, fill(PROMPTS[1])[0]["sequence"], fill.device.type


if __name__ == "__main__":
    import second_device
    from tiny import TEXTS, base_model, batch_for, build, build_with_ratio, lean_to_closing, noise_for, trainer_for
    from transformers import TrainerCallback, pipeline

    from maskgan_hf import MaskGANDataCollator, MaskGANModel, Reinforce

    torch.set_num_threads(1)
    torch.__future__.set_swap_module_params_on_conversion(True)  # so that, as on CUDA, a move keeps tied weights tied
    found = {"plain": with_a_plain_checkpoint(), "ratio": with_a_pretrained_discriminator()}
    for name in FAMILIES:
        found[name] = in_the_pipeline(name)
        found[name]["own loop"] = in_an_own_loop(name)
        found[name]["largest difference of gradients"] = difference_of_gradients(name)
    second_device.as_accelerator()
    for name in FAMILIES:
        found[name]["trainer"] = in_the_trainer(name)
        found[name]["bf16 trainer"] = in_the_trainer(name, bf16=True, baseline="moving_average")
    Path("seen.json").write_text(json.dumps(found))
