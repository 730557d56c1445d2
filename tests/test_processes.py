"""Two real processes on loopback. Run as a script, this file is what each of them does."""

import subprocess
import sys
from pathlib import Path

import torch
from datasets import Dataset
from tiny import ONE_OF_EACH, TEXTS, build, trainer_for, weights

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
}


def run(family, folder, resume=None, **settings):
    trainer = trainer_for(build(family, dropout=0.0), folder, **RUN | settings)
    trainer.train(resume)
    return {"weights": weights(trainer.model), "perplexity": trainer.evaluate()["eval_perplexity"]}, trainer.args


def test_two_ranks_with_accumulation_equal_one_process_and_resume(tmp_path):
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    subprocess.run([sys.executable, *launch, __file__, tmp_path], check=True, timeout=280)
    for family in ONE_OF_EACH:
        expected, _ = run(family, tmp_path / "alone" / family, per_device_train_batch_size=8)
        for rank in range(2):
            whole, resumed = torch.load(tmp_path / f"{family}-{rank}.pt")
            torch.testing.assert_close(whole, expected, atol=5e-5, rtol=1e-4)
            torch.testing.assert_close(resumed, whole, atol=0, rtol=0)


if __name__ == "__main__":
    root = Path(sys.argv[1])
    split = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "per_device_eval_batch_size": 2}
    for name in ONE_OF_EACH:
        first, args = run(name, root / name, save_strategy="steps", save_steps=5, **split)
        second, _ = run(name, root / f"{name}-resumed", root / name / "checkpoint-5", **split)
        assert args.world_size == 2
        torch.save((first, second), root / f"{name}-{args.process_index}.pt")
    stream = Dataset.from_dict({"text": TEXTS}).to_iterable_dataset()
    assert run("lstm", root / "stream", texts=stream)[0]["perplexity"] > 1
    torch.distributed.destroy_process_group()
