"""The peak memory of `maskgan train`, not counting mapped files, which the system can drop at any time."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from maskgan_hf.data.files import read_texts

FLAGS = "--tokenizer word --windowing stream --lm_steps 0 --mle_steps 20 --discriminator_steps 0 --adversarial_steps 0"


def run(args) -> None:
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "corpus.jsonl")
            with file.open("w", encoding="utf-8") as lines:
                for _ in range(copies):
                    lines.writelines(json.dumps({"text": text}) + "\n" for text in read_texts(args.train_file))
            paths = ["--train_file", file, "--output_dir", Path(folder, "out")]
            command = [
                sys.executable,
                "-m",
                "maskgan_hf",
                "train",
                *paths,
                *FLAGS.split(),
                "--max_validation_rows",
                "4",
            ]
            process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), 0
            while process.poll() is None:
                memory = process.memory_info()
                peak = max(peak, memory.rss - getattr(memory, "shared", 0))
                time.sleep(0.05)
            if process.returncode:
                raise subprocess.CalledProcessError(process.returncode, command)
            print(f"{file.stat().st_size / 2**20:,.0f} MB of text: {peak / 2**20:,.0f} MB", flush=True)
