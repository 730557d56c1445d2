"""Two real processes on loopback. Run as a script, this file is what each of them does."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from accelerate.commands.config.config_args import load_config_from_file
from datasets import Dataset
from tiny import ONE_OF_EACH, TEXTS, build, build_with_ratio, trainer_for, weights

from maskgan_hf import MaskGANModel
from maskgan_hf.training.quality import checks_of

RUN = {
    "lm_steps": 1,
    "mle_steps": 2,
    "discriminator_steps": 1,
    "adversarial_steps": 4,
    "discriminator_updates": 2,
    "baseline": "moving_average",
    "optim": "sgd",
    "learning_rate": 0.1,
    "generator_learning_rate": 0.1,
    "eval_dataset": TEXTS[:7],
    "judge_steps": 2,
    "keep_best": True,
    "save_strategy": "steps",
    "save_steps": 5,
}
ADAM = {"optim": "adamw_torch_fused", "learning_rate": 1e-3, "generator_learning_rate": 1e-3, "adam_epsilon": 1e-4}
SETUPS = [(family, fsdp) for fsdp in (False, True) for family in [*ONE_OF_EACH, "ratio"]]


def run(family, folder, resume=None, **settings):
    pair = build_with_ratio("t5", dropout=0.0) if family == "ratio" else build(family, dropout=0.0)
    trainer = trainer_for(pair, folder, **RUN | settings)
    contexts = []
    trainer.model.register_forward_pre_hook(
        lambda _, __, given: contexts.append(given["context"].tolist()), with_kwargs=True
    )
    trainer.train(resume)
    trainer.save_model(folder / f"saved by {trainer.args.process_index}")
    trainer.accelerator.wait_for_everyone()
    assert not (folder / "saved by 1").exists()
    figures = [
        trainer.evaluate()["eval_perplexity"],
        *(check["quality_perplexity"] for check in checks_of(trainer.state)),
    ]
    last = MaskGANModel.from_pretrained(folder / "checkpoint-8" if family == "lstm" else folder / "checkpoint-7")
    return [weights(MaskGANModel.from_pretrained(folder / "saved by 0")), weights(last), figures], contexts, trainer


def test_two_ranks_with_accumulation_equal_one_process_and_resume(tmp_path):
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    subprocess.run([sys.executable, *launch, __file__, tmp_path], check=True, timeout=400)
    for family, fsdp in SETUPS:
        name, alone = f"{family}-{fsdp}", {"per_device_train_batch_size": 8}
        expected = run(family, tmp_path / "alone" / name, **alone)[0]
        ranks = [torch.load(tmp_path / f"{name}-{rank}.pt") for rank in range(2)]
        for whole, resumed, _ in ranks:
            torch.testing.assert_close(whole, expected, atol=5e-5, rtol=1e-4)
            torch.testing.assert_close(resumed, whole, atol=0, rtol=0)
        assert all(first != second for first, second in zip(ranks[0][2], ranks[1][2]))
    # With Adam, whose state is sharded too, and from two processes to one.
    whole, resumed = torch.load(tmp_path / "adam.pt")
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)
    in_one = run("t5", tmp_path / "in-one", tmp_path / "adam" / "checkpoint-5", **ADAM, **alone)[0]
    torch.testing.assert_close(in_one, whole, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "file", sorted(Path(__file__).parents[1].glob("examples/accelerate/*.yaml")), ids=lambda f: f.stem
)
def test_accelerate_reads_the_config_files(file):
    assert load_config_from_file(str(file)).num_processes == yaml.safe_load(file.read_text())["num_processes"]


if __name__ == "__main__":
    root = Path(sys.argv[1])
    split = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "per_device_eval_batch_size": 2}
    for family, fsdp in SETUPS:
        name, settings = f"{family}-{fsdp}", split | {"fsdp": fsdp or None}
        first, contexts, trainer = run(family, root / name, **settings)
        second = run(family, root / f"{name}-resumed", root / name / "checkpoint-5", **settings)[0]
        assert trainer.args.world_size == 2
        trained = [p for name, p in trainer.model.named_parameters() if not name.startswith("search_generator")]
        sizes = [(getattr(p, "to_local", p.detach)().numel(), p.numel()) for p in trained]
        assert sum(own for own, _ in sizes) / sum(whole for _, whole in sizes) == pytest.approx(1 - fsdp / 2, abs=0.02)
        torch.save((first, second, contexts), root / f"{name}-{trainer.args.process_index}.pt")
    settings = split | ADAM | {"fsdp": True, "gradient_checkpointing": True}
    pair = (
        run("t5", root / "adam", **settings)[0],
        run("t5", root / "again", root / "adam" / "checkpoint-5", **settings)[0],
    )
    if trainer.args.process_index == 0:
        torch.save(pair, root / "adam.pt")
    stream = Dataset.from_dict({"text": TEXTS}).to_iterable_dataset()
    assert run("lstm", root / "stream", texts=stream)[0][2][0] > 1
    torch.distributed.destroy_process_group()
