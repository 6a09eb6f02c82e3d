"""Class labels of every ordinary type come back as they were given."""

import datetime

import numpy as np
import pandas as pd
import pytest

from eigenfit import AutoClassifier, SpectralClassifier, load, save

X = np.linspace(0, 1, 30)[:, None]
CODES = np.repeat([0, 1, 2], 10)
LABELS = {
    "integer objects": CODES.astype(object),
    "boolean objects": pd.Series(CODES > 0, dtype=object),
    "integer categories": pd.Series(CODES, dtype="category"),
    "cut": pd.cut(X[:, 0], 3),
    "cut series": pd.qcut(pd.Series(X[:, 0]), 3),
    "named cut": pd.cut(pd.Series(X[:, 0]), 3, labels=["low", "mid", "high"]),
    "dates": [datetime.date(2020, 1, 1 + code) for code in CODES],
}


@pytest.mark.parametrize("kind", [AutoClassifier, SpectralClassifier])
@pytest.mark.parametrize("name", LABELS)
def test_labels_come_back(kind, name, tmp_path):
    y = LABELS[name]
    save(kind().fit(X, y), tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.predict(X[[0, 15, 29]]).tolist() == [list(y)[row] for row in (0, 15, 29)]
    assert model.score(X, y) == np.mean(model.predict(X) == np.array(list(y))) > 0.9


@pytest.mark.parametrize(
    ("labels", "message"),
    [([1, "a"], "int, str"), ([0.5, 1.5], "continuous"), (["a", None], "missing")],
)
def test_objects_that_are_no_classes_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        AutoClassifier().fit(X, np.array(labels * 15, dtype=object))
