"""AutoClassifier on free text, beside TF-IDF with logistic regression.

python benchmarks/text.py [--data DIR] [--effort fast] [--sizes 250 1000] [--seeds 0 1] [KIND ...]

DIR is as for arena.py, and holds the reviews of small_fine_foods. Each line gives the AUC on new
texts, the mean predicted probability and the true rate, and the log loss that validation stated.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline

from eigenfit import AutoClassifier

N_NEW = 2000


def vocabulary(random, size):
    """Made-up words, and their frequencies by Zipf's law."""
    words = ["".join(letters) for letters in random.choice(list("abcdefghijklmnop"), (size, 6))]
    frequencies = 1 / np.arange(5, size + 5)
    return np.array(words), frequencies / frequencies.sum()


def favourites(random, n):
    """One class uses 40 of 5,000 words three times as often."""
    words, usual = vocabulary(random, 5000)
    favoured = usual.copy()
    favoured[20:60] *= 3
    y, chances = random.integers(0, 2, n), (usual, favoured / favoured.sum())
    return [" ".join(random.choice(words, 20, p=chances[label])) for label in y], y


def topics(random, n):
    """Texts of 5 to 60 words. The rarer class has another frequency for every word."""
    words, usual = vocabulary(random, 3000)
    other = usual * np.exp(0.5 * random.normal(size=len(words)))
    y, chances = (random.random(n) < 0.3).astype(int), (usual, other / other.sum())
    return [" ".join(random.choice(words, random.integers(5, 61), p=chances[c])) for c in y], y


def titles(random, n):
    """Two to four words, each of which adds to the log odds."""
    words, frequencies = vocabulary(random, 400)
    effects = random.normal(size=len(words))
    rows = [random.choice(len(words), random.integers(2, 5), p=frequencies) for _ in range(n)]
    y = random.random(n) < expit([effects[row].sum() for row in rows])
    return [" ".join(words[row]) for row in rows], y.astype(int)


def keyword(random, n):
    """One word among 20 decides."""
    words, frequencies = vocabulary(random, 2000)
    y = (random.random(n) < 0.3).astype(int)
    rows = [[*random.choice(words, 19, p=frequencies), *["refund"] * label] for label in y]
    return [" ".join(random.permutation(row)) for row in rows], y


GENERATORS = {kind.__name__: kind for kind in (favourites, topics, titles, keyword)}


def compare(name, texts, y, n, effort):
    """Fit on the first n texts, and judge on the others."""
    peers = (
        make_pipeline(TfidfVectorizer(**options), LogisticRegression(C=10, max_iter=1000))
        for options in ({}, {"ngram_range": (1, 2), "min_df": 2, "sublinear_tf": True})
    )
    words, pairs = (
        roc_auc_score(y[n:], peer.fit(texts[:n], y[:n]).decision_function(texts[n:]))
        for peer in peers
    )
    X, start = pd.DataFrame({"review": texts}), time.process_time()
    model = AutoClassifier(effort=effort, n_jobs=1).fit(X[:n], y[:n])
    seconds, chances = time.process_time() - start, model.predict_proba(X[n:])[:, 1]
    print(
        f"{name:13} {n:5}  AUC {roc_auc_score(y[n:], chances):.3f} "
        f"(words {words:.3f}, with pairs {pairs:.3f})  "
        f"mean {chances.mean():.3f} (rate {y[n:].mean():.3f}, in training {y[:n].mean():.3f})  "
        f"log loss {log_loss(y[n:], chances):.3f} "
        f"(stated {model.validation_scores_['log_loss']:.3f})  {seconds:.0f} CPU s",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", help=f"Of {', '.join(GENERATORS)} and reviews.")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--effort", default="fast")
    parser.add_argument("--sizes", type=int, nargs="+", default=[250, 1000, 2000])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for kind in options.kinds or [*GENERATORS, *["reviews"] * bool(options.data)]:
        for n in options.sizes:
            for seed in options.seeds:
                if kind == "reviews":
                    table = pd.read_parquet(options.data / "small_fine_foods.parquet")
                    table = table.sample(frac=1, random_state=seed)
                    texts, y = table["review"].tolist(), (table["score"] == "great").to_numpy(int)
                else:
                    texts, y = GENERATORS[kind](np.random.default_rng(seed), n + N_NEW)
                compare(f"{kind} {seed}", texts, y, n, options.effort)
