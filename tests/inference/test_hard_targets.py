"""Targets that a log link cannot describe are not fitted in silence."""

import numpy as np
import pytest

from eigenfit import GPRegressor

X = np.random.default_rng(0).normal(size=(120, 2))
MEAN = np.exp(np.sin(2 * X[:, 0]) + X[:, 1] / 2)


def test_overdispersed_counts_get_a_warning():
    random = np.random.default_rng(1)
    model = GPRegressor("rbf", likelihood="poisson").fit(X, random.poisson(300 * MEAN))
    assert not model._warnings_
    counts = random.poisson(300 * MEAN * random.gamma(2, 0.5, 120))
    with pytest.warns(UserWarning, match="more than Poisson's law allows"):
        model.fit(X, counts)
    model.set_params(likelihood="tweedie").fit(X, counts)
    assert np.corrcoef(model.predict(X), MEAN)[0, 1] > 0.9


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("centers", ["auto", 30])
def test_a_diverging_fit_is_refused(centers):
    random = np.random.default_rng(7)
    a, b, c = random.normal(size=200), random.uniform(size=200), random.choice(3, 200) == 0
    y = np.exp(np.sin(2 * a) + b + c + random.normal(0, 0.2, 200))
    model = GPRegressor("rbf", likelihood="gamma", centers=centers)
    with pytest.raises(ValueError, match="did not converge"):
        model.fit(np.column_stack([a, b, c]), np.append(1e9, y[1:]))
