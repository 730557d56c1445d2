"""Time the paper-size adversarial step through the trainer, against this CPU's matrix rate in the same run."""

import argparse
import random
import statistics
import tempfile

from timing import StepTimer, machine, matmul_rate

from maskgan_hf import MaskGANModel, MaskGANTrainer, MaskGANTrainingArguments, train_tokenizer

# A plain implementation's work: 2 x 650 LSTMs with attention, 10,000 words, 128 windows of 20, one update each.
NOMINAL_FLOP = 0.68e12


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=8)
    steps = parser.parse_args().steps

    words = [f"w{index}" for index in range(10_000)]
    texts = [" ".join(random.Random(row).choices(words, k=20)) for row in range(4096)]
    tokenizer = train_tokenizer([" ".join(words)], "word", vocab_size=10_005)
    model = MaskGANModel.from_backbone(
        "lstm", tokenizer, hidden_size=650, window_length=20, look_ahead=False, dropout=0.5
    )
    timer = StepTimer()
    with tempfile.TemporaryDirectory() as folder:
        args = MaskGANTrainingArguments(
            folder,
            lm_steps=0,
            mle_steps=0,
            discriminator_steps=0,
            adversarial_steps=steps + timer.warmup,
            per_device_train_batch_size=128,
            mask_strategy="contiguous",
            mask_rate=0.5,
            use_cpu=True,
            save_strategy="no",
            logging_strategy="no",
        )
        before = matmul_rate()
        MaskGANTrainer(model, args, train_dataset=texts, processing_class=tokenizer, callbacks=[timer]).train()
        rate = max(before, matmul_rate())

    step = statistics.median(timer.seconds)
    print(machine())
    print(f"matrix rate {rate / 1e9:.0f} GFLOP/s; step {step:.2f} s, median of {steps}")
    print(
        f"{NOMINAL_FLOP / step / 1e9:.0f} GFLOP/s at the nominal count: {NOMINAL_FLOP / step / rate:.0%} of that rate"
    )


if __name__ == "__main__":
    main()
