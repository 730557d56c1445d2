"""An adversarial step on distilgpt2, discriminator included, against a step of TRL's RLOOTrainer. Needs `trl`.

Both sample 16 sequences of 12 new tokens after 32 of prompt, in float32 on the CPU. TRL gets its reward for free
and has no reference model.
"""

import argparse
import random
import statistics
import tempfile

from datasets import Dataset
from timing import StepTimer, machine
from transformers import AutoTokenizer, PrinterCallback
from trl import RLOOConfig, RLOOTrainer

from maskgan_hf import MaskGANModel, MaskGANTrainer, MaskGANTrainingArguments

NAME = "distilbert/distilgpt2"
SEQUENCES, PROMPT, NEW = 16, 32, 12
KEPT = PROMPT - 2  # our context also has a start token and a sentinel
WORDS = "the film was not very good and we left before it ended because nobody could hear what they said".split()


def texts(length: int) -> list[str]:
    return ["".join(f" {word}" for word in random.Random(row).choices(WORDS, k=length)) for row in range(256)]


def maskgan(common: dict, samples: int, timer: StepTimer):
    model = MaskGANModel.from_backbone(NAME, window_length=KEPT + NEW, dropout=0.0)

    # A fill may be as long as a window, so this caps it at the length that TRL samples.
    def shorten(*_) -> None:
        model.generator.config.window_length = NEW

    def restore(*_) -> None:
        model.generator.config.window_length = KEPT + NEW

    model.register_forward_pre_hook(shorten)
    model.register_forward_hook(restore)
    args = MaskGANTrainingArguments(
        **common,
        mle_steps=0,
        discriminator_steps=0,
        per_device_train_batch_size=SEQUENCES // samples,
        num_samples=samples,
        mask_strategy="fixed",
        mask_positions=list(range(KEPT // 2, KEPT // 2 + NEW)),
        hint_rate=0.0,
    )
    trainer = MaskGANTrainer(model, args, train_dataset=texts(KEPT + NEW), callbacks=[timer])
    model.generator.surprisal.fill_(-1e4)  # no fill ends early, as with TRL's min_new_tokens
    return trainer


def trl(common: dict, samples: int, timer: StepTimer, **settings):
    tokenizer = AutoTokenizer.from_pretrained(NAME, padding_side="left", pad_token="<|endoftext|>")
    args = RLOOConfig(
        **common,
        **settings,
        per_device_train_batch_size=SEQUENCES,
        num_generations=samples,
        max_completion_length=NEW,
        generation_kwargs={"min_new_tokens": NEW},
        beta=0.0,
        bf16=False,
        disable_dropout=True,
    )

    def reward(completions: list[str], **_) -> list[float]:
        return [float(len(text)) for text in completions]

    dataset = Dataset.from_dict({"prompt": texts(PROMPT)})
    return RLOOTrainer(NAME, reward, args, train_dataset=dataset, processing_class=tokenizer, callbacks=[timer])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=2, help="Sequences for each prompt; 2 is TRL's default.")
    parser.add_argument("--steps", type=int, default=6)
    args = parser.parse_args()

    print(f"{machine()}; {SEQUENCES // args.samples} prompts, {args.samples} samples each")
    contenders = {
        "maskgan_hf": maskgan,
        "TRL, its defaults": trl,
        "TRL, no gradient checkpointing": lambda *given: trl(*given, gradient_checkpointing=False),
    }
    ours = None
    for name, build in contenders.items():
        timer = StepTimer()
        with tempfile.TemporaryDirectory() as folder:
            common = {"output_dir": folder, "max_steps": args.steps + timer.warmup, "save_strategy": "no"}
            trainer = build(common | {"use_cpu": True, "disable_tqdm": True, "logging_steps": 1}, args.samples, timer)
            trainer.remove_callback(PrinterCallback)
            trainer.train()
        ratios = [log["length_ratio"] for log in trainer.state.log_history if "length_ratio" in log]
        seconds = statistics.median(timer.seconds)
        ours = ours or seconds
        note = (
            f"fills at {statistics.mean(ratios):.0%} of full length" if ratios else f"{seconds / ours:.2f} times ours"
        )
        print(f"{name}: {seconds:.2f} s a step, {note}", flush=True)


if __name__ == "__main__":
    main()
