"""A bag-of-words sentiment classifier. Needs scikit-learn."""

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

from maskgan_hf.data.files import read_rows


def labelled(path: str) -> tuple[list[str], list[str]]:
    rows = [row for _, row in read_rows(path, "text", "utf-8-sig") if row]
    return [row["text"] for row in rows], [str(row["label"]) for row in rows]


class Lexicon:
    def __init__(self, texts: list[str], labels: list[str]) -> None:
        self.counter = CountVectorizer(binary=True, min_df=5)
        self.model = LogisticRegression(C=0.05, solver="liblinear").fit(self.counter.fit_transform(texts), labels)

    def strongest(self, count: int) -> list[str]:
        """The words that weigh most, either way."""
        return self.counter.get_feature_names_out()[np.argsort(-abs(self.model.coef_[0]))[:count]].tolist()

    def shift(self, text: str, variant: str) -> float:
        """How much the words that only one of them has weigh, in logits."""
        first, second = self.counter.transform([text, variant])
        return (abs(first - second) @ abs(self.model.coef_[0])).item()
