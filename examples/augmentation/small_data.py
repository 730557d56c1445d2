"""Whether augmenting 200 labelled reviews helps a classifier of TF-IDF n-grams. Needs scikit-learn."""

import argparse
import random
import statistics

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from transformers import pipeline

from maskgan_hf import augment
from maskgan_hf.data.files import read_rows


def labelled(path: str) -> tuple[list[str], list[str]]:
    rows = [row for _, row in read_rows(path, "text", "utf-8-sig") if row]
    return [row["text"] for row in rows], [str(row["label"]) for row in rows]


def accuracy(rows: list[dict], copies: int, test: tuple[list[str], list[str]]) -> float:
    """C is divided among a review's copies, so that more rows are not also a weaker penalty."""
    model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), LogisticRegression(C=10 / copies))
    return model.fit([row["text"] for row in rows], [row["label"] for row in rows]).score(*test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train_file")
    parser.add_argument("test_file")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--int8", action="store_true")
    parser.add_argument("--num_augmentations", type=int, default=2)
    parser.add_argument("--words", type=int, default=50, help="Each training review is cut to its last so many.")
    args = parser.parse_args()

    texts, labels = labelled(args.train_file)
    test, fill = labelled(args.test_file), pipeline("text-infilling", model=args.model, int8=args.int8)
    results = []
    for seed in range(5):
        chance, classes = random.Random(seed), sorted(set(labels))
        pools = ([at for at, label in enumerate(labels) if label == own] for own in classes)
        chosen = [at for pool in pools for at in chance.sample(pool, 200 // len(classes))]
        rows = [{"text": " ".join(texts[at].split()[-args.words :]), "label": labels[at]} for at in chosen]
        made = augment(rows, fill, label_column="label", num_augmentations=args.num_augmentations, seed=seed)
        results.append((accuracy(rows, 1, test), accuracy(rows + made.to_list(), 1 + args.num_augmentations, test)))
        print(f"seed {seed}: {results[-1][0]:.1%} without, {results[-1][1]:.1%} with", flush=True)
    for name, figures in zip(("without", "with", "difference"), [*zip(*results), [b - a for a, b in results]]):
        print(f"{name}: {statistics.mean(figures):.1%}, standard deviation {statistics.stdev(figures):.1%}")


if __name__ == "__main__":
    main()
