"""Real sentences with blanks, and the ways to fill them. Each way gives the fills and the completed sentence."""

import random
import re
import subprocess
import sys
import tempfile

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, pipeline

import maskgan_hf  # noqa: F401
from maskgan_hf.data.files import read_texts
from maskgan_hf.data.windows import SENTENCE_BREAK

WORD = re.compile(r"(?<!\S)[A-Za-z]+(?:'[a-z]+)?(?=[,.!?;:]?(?:\s|$))")


def make_cases(path: str, count: int, seed: int) -> list[tuple[list[str], list[str]]]:
    """One sentence of 8 to 30 words from each text, as its kept parts and the 1 to 3 words that each blank hides."""
    chance, cases = random.Random(seed), []
    for text in read_texts(path):
        sentences = [
            part for part in SENTENCE_BREAK.split(text) if 8 <= len(WORD.findall(part)) <= 30 and "<" not in part
        ]
        if not sentences:
            continue
        sentence = chance.choice(sentences)
        words = list(WORD.finditer(sentence))
        kept, fills, at = [], [], 0
        blanks = chance.randint(1, min(3, len(words) // 4))
        for zone in range(blanks):  # each blank has its own part of the sentence, and ends before that does
            start, stop = len(words) * zone // blanks, len(words) * (zone + 1) // blanks - (zone < blanks - 1)
            length = chance.randint(1, 3)
            first = chance.randint(start, stop - length)
            span = words[first].start(), words[first + length - 1].end()
            kept.append(sentence[at : span[0]])
            fills.append(sentence[slice(*span)])
            at = span[1]
        cases.append(([*kept, sentence[at:]], fills))
        if len(cases) == count:
            break
    return cases


def by_pipeline(name: str, counts: bool = False, **options):
    fill = pipeline("text-infilling", model=name, **options)

    def run(cases, batch_size: int = 32):
        prompts = []
        for kept, fills in cases:
            markers = [f"<blank:{len(text.split())}>" if counts else "<blank>" for text in fills]
            prompts.append("".join(text + marker for text, marker in zip(kept, [*markers, ""])))
        results = fill(prompts, batch_size=batch_size)
        return [([part["text"] for part in best["fills"]], best["sequence"]) for best, *_ in results]

    return run


def by_generate(name: str, beams: int = 1):
    """T5 by hand, and done well: a row stops at the sentinel that ends its last blank."""
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForSeq2SeqLM.from_pretrained(name)

    def complete(batch: list[list[str]]) -> list[str]:
        ends = torch.tensor(tokenizer.convert_tokens_to_ids([f"<extra_id_{len(kept) - 1}>" for kept in batch]))
        stop = [lambda tokens, *_, **__: tokens[:, -1] == ends.repeat_interleave(len(tokens) // len(ends))]
        inputs = tokenizer(list(map(with_sentinels, batch)), padding=True, return_tensors="pt")
        tokens = model.generate(**inputs, max_new_tokens=24, num_beams=beams, stopping_criteria=stop)
        return tokenizer.batch_decode(tokens)

    def run(cases, batch_size: int = 32):
        parts = [kept for kept, _ in cases]
        texts = [
            text for start in range(0, len(parts), batch_size) for text in complete(parts[start : start + batch_size])
        ]
        return list(map(read_fills, parts, texts))

    return run


def by_ctranslate2(name: str):
    """In int8. Rows are grouped by their number of blanks, so that each stops at the sentinel that ends its last."""
    import ctranslate2

    tokenizer = AutoTokenizer.from_pretrained(name)
    with tempfile.TemporaryDirectory() as folder:
        convert = ["-m", "ctranslate2.converters.transformers", "--model", name, "--quantization", "int8", "--force"]
        subprocess.run([sys.executable, *convert, "--output_dir", folder], check=True, capture_output=True)
        translator = ctranslate2.Translator(folder, compute_type="int8", intra_threads=torch.get_num_threads())

    def run(cases, batch_size: int = 32):
        texts = {}
        for blanks in {len(fills) for _, fills in cases}:
            rows = [row for row, (_, fills) in enumerate(cases) if len(fills) == blanks]
            inputs = tokenizer([with_sentinels(cases[row][0]) for row in rows]).input_ids
            results = translator.translate_batch(
                list(map(tokenizer.convert_ids_to_tokens, inputs)),
                max_batch_size=batch_size,
                beam_size=1,
                max_decoding_length=24,
                end_token=[f"<extra_id_{blanks}>", tokenizer.eos_token],
            )
            texts |= zip(rows, (tokenizer.convert_tokens_to_string(result.hypotheses[0]) for result in results))
        return [read_fills(kept, texts[row]) for row, (kept, _) in enumerate(cases)]

    return run


def with_sentinels(kept: list[str]) -> str:
    return splice(kept, [f"<extra_id_{index}>" for index in range(len(kept) - 1)])


def read_fills(kept: list[str], text: str) -> tuple[list[str], str]:
    found = [re.search(rf"<extra_id_{index}>(.*?)(?=<extra_id|</s>|<pad>|$)", text) for index in range(len(kept) - 1)]
    fills = [match[1].strip() if match else "" for match in found]
    return fills, splice(kept, fills)


def splice(kept: list[str], fills: list[str]) -> str:
    return "".join(text + fill for text, fill in zip(kept, [*fills, ""]))
