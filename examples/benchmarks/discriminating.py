"""How often a model's discriminator tells the true fills of held-out text from its generator's samples."""

import argparse
from itertools import islice

import torch
from timing import machine

from maskgan_hf import MaskGANDataCollator, MaskGANModel
from maskgan_hf.backbones import lengths_through
from maskgan_hf.data.files import read_texts

BATCH = 16


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("model")
    parser.add_argument("--texts", type=int, default=160, help="Each gives one window.")
    args = parser.parse_args()

    torch.manual_seed(0)
    model = MaskGANModel.from_pretrained(args.model)
    collator, texts = MaskGANDataCollator(model), list(islice(read_texts(args.file), args.texts))
    of_tokens, of_windows = [], []
    for start in range(0, len(texts), BATCH):
        samples = model.sample(**collator(texts[start : start + BATCH]))
        for batch, is_real in ((samples.real, True), (samples.filled, False)):
            verdict = model.discriminator_reward.judge(batch)
            is_right = (verdict.logits > 0) == is_real
            of_tokens.append(is_right[verdict.judged].float())
            of_windows.append(is_right.gather(1, lengths_through(verdict.judged)[:, None] - 1).float())
    # Real and sampled tokens differ in number, so each side counts for half.
    tokens = (torch.cat(of_tokens[::2]).mean() + torch.cat(of_tokens[1::2]).mean()) / 2
    print(f"{machine()}\nRight on {tokens:.1%} of tokens, and on {torch.cat(of_windows).mean():.1%} of whole windows.")


if __name__ == "__main__":
    main()
