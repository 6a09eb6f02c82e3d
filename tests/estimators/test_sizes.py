"""Many levels and long series: the right answer, from a model no larger than the job needs."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.metrics import root_mean_squared_error as rmse

from eigenfit import AdditiveRegressor, GPRegressor, save


@pytest.mark.parametrize("is_ordered", [False, True])
def test_a_thousand_levels_and_more_are_shrunk_as_random_effects_are(is_ordered, tmp_path):
    random = np.random.default_rng(0)
    effects, codes = random.normal(size=1200), np.arange(3600) % 1200
    shops = pd.Categorical.from_codes(codes, [f"s{j}" for j in range(1200)], is_ordered)
    X, y = pd.DataFrame({"shop": shops}), random.normal(effects[codes], 0.5)
    model = AdditiveRegressor(likelihood="gaussian").fit(X, y)
    assert rmse(model.predict(X[:1200]), np.bincount(codes, y) / (3 + 0.25)) < 0.05
    save(model, tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 8 * 1200**2


def test_a_long_and_noisy_series_gets_its_true_smoothness():
    random = np.random.default_rng(1)
    clean = lfilter([0.1], [1, -0.995], random.normal(size=8000))
    model = GPRegressor(likelihood="gaussian")
    model.fit(np.arange(8000.0)[:, None], random.normal(clean, 0.5))
    assert "nu=0.5" in repr(model.kernel_)
    assert model.noise_ == pytest.approx(0.25, rel=0.06)
