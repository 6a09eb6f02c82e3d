"""A level that training did not have gets about the mean effect of the training rows' levels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from eigenfit import AutoClassifier, AutoRegressor, SpectralRegressor, compress, load, save

SHARES = {
    "two levels": [3, 1],
    "few levels": [1, 1, 1],
    "a dominant level": [90, 5, 3, 1, 1],
    "many rare levels": 1 / np.arange(1, 200),
}
NEW = pd.DataFrame({"town": "Atlantis", "size": [6.0, 15.0, 24.0]})


def towns(shares, n=300):
    """Rows, their towns' effects, and a target that adds those to the size."""
    random = np.random.default_rng(0)
    codes = random.choice(len(shares), n, p=shares / np.sum(shares))
    rows = pd.DataFrame({"town": [f"T{code}" for code in codes], "size": random.uniform(5, 25, n)})
    effects = 100.0 * (codes == 1)
    return rows, effects, effects + rows["size"] + random.normal(size=n)


@pytest.mark.filterwarnings("ignore:Compression raises")
@pytest.mark.parametrize("shares", SHARES.values(), ids=SHARES)
def test_full_and_compressed_models(shares, briefly):
    rows, effects, y = towns(shares)
    model = AutoRegressor(effort="fast").fit(rows, y)
    expected = NEW["size"] + effects.mean()
    # Among many rare levels the model's own answer may stand, if it is about this near.
    near = y.std() / 3
    assert_allclose(model.predict(NEW), expected, atol=near if len(shares) > 100 else 4)
    with briefly(400):
        assert_allclose(compress(model, n_centers=32).predict(NEW), expected, atol=near)


def test_no_average_is_paid_for_where_many_lone_levels_have_taught_the_model():
    rows, _, y = towns(np.ones(300))
    model = AutoRegressor(effort="fast").fit(rows, rows["size"] + np.sin(7 * y))
    assert model._predictor_.function.typical_levels is None
    assert_allclose(model.predict(NEW), NEW["size"], atol=1)


def test_a_given_estimator_and_weights():
    rows, effects, y = towns([1, 1, 1])
    weights = 1 + effects / 25
    model = AutoRegressor(SpectralRegressor()).fit(rows, y, sample_weight=weights)
    assert_allclose(model.predict(NEW), NEW["size"] + np.average(effects, weights=weights), atol=5)


def test_two_unseen_levels_vary_independently():
    first, second = np.arange(200) % 2, np.arange(200) // 2 % 2
    rows = pd.DataFrame({"a": np.array(["p", "q"])[first], "b": np.array(["r", "s"])[second]})
    model = AutoRegressor(effort="fast").fit(rows, 1.0 * (first == second))
    assert abs(model.predict(pd.DataFrame({"a": ["new"], "b": ["new"]}))[0] - 0.5) < 0.3


def test_a_classifier_sides_with_most_rows():
    rows, effects, _ = towns([70, 20, 10])
    model = AutoClassifier(effort="fast").fit(rows, effects > 0)
    assert not model.predict(NEW).any()


def test_reasons_and_a_stored_copy_agree_with_the_prediction(briefly, tmp_path):
    rows, _, y = towns(SHARES["a dominant level"])
    model = AutoRegressor(effort="fast").fit(rows, y)
    with briefly():
        reasons = model.explain(NEW)
    assert_allclose(reasons[:, 0], 0, atol=5)
    assert_allclose(reasons[:, 1], NEW["size"] - rows["size"].mean(), atol=2)
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict(NEW), model.predict(NEW))
