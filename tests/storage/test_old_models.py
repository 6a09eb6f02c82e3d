"""What models of earlier formats make of methods that came later."""

import pickle

import numpy as np
import pytest
from models import make

from eigenfit import certify, load, save


@pytest.mark.parametrize(
    ("method", "arguments"), [("novelty", ()), ("explain", ()), ("predict_quantiles", ([0.5],))]
)
def test_a_method_that_needs_more_says_so_also_once_stored_again(method, arguments, path):
    model = load(make.HERE / "format-1/AutoRegressor.eigenfit")
    save(model, path)
    for each in (model, load(path), pickle.loads(pickle.dumps(model))):
        with pytest.raises(ValueError, match=r"first release.*Fit it again"):
            getattr(each, method)(make.table(3)[0], *arguments)


def test_a_blend_without_a_fingerprint_recognises_its_training_rows():
    model, (X, y) = load(make.HERE / "format-2/AutoClassifier.eigenfit"), make.rich_table(110)
    labels = np.array(["low", "middle", "high"])[np.digitize(y, [0, 1])]
    with pytest.raises(ValueError, match="fitted on"):
        certify(model, X[model.feature_names_in_], labels, prefit=True)
