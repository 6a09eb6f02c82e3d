"""The Auto estimators on thousands of columns, of which two matter."""

import time
import warnings

import numpy as np
from common import rmse

from eigenfit import AutoRegressor

NOISE = 0.3


def many_columns():
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, 3000))
    targets = {
        "x + z": X[:, 700] + X[:, 2000],
        "sin x + z²/2": np.sin(X[:, 700]) + X[:, 2000] ** 2 / 2,
    }
    AutoRegressor(effort="fast").fit(X[:300, :100], X[:300, 0])  # compiles the tiles
    for name, clean in targets.items():
        y, start = clean + NOISE * random.normal(size=len(X)), time.process_time()
        model = AutoRegressor(effort="fast").fit(X[:500], y[:500])
        seconds, ratio = time.process_time() - start, rmse(model.predict(X[500:]), y[500:]) / NOISE
        print(f"{name}: {ratio:.2f} times the noise, in {seconds:.1f} CPU seconds")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    many_columns()
