import numpy as np
import pandas as pd
import pytest

from eigenfit import AutoClassifier, AutoRegressor, compress


def _loans(n, seed=0):
    """Raw columns of each kind that a graph takes, and a clean target with an interaction."""
    random = np.random.default_rng(seed)
    income = random.lognormal(3, 0.5, n)
    X = pd.DataFrame(
        {
            "income": income,
            "same": 1,
            "spent": income * random.uniform(0.5, 1, n),
            "age": np.where(random.random(n) < 0.1, np.nan, random.uniform(20, 70, n)),
            "town": random.choice(np.array(["Tromsø", "McAllen", "Oslo", None]), n),
            "owner": random.choice(["Yes", "No"], n),
        }
    )
    bend = np.sin(X["age"].fillna(30) / 8) * np.where(X["owner"] == "Yes", 1, 0.3)
    return X, (np.log(income) - 3 + bend + (X["town"] == "Oslo") - 0.4).to_numpy()


@pytest.fixture(scope="session")
def loans():
    return _loans


@pytest.fixture(scope="session")
def models():
    """By task. The noise of the numbers has a deviation of 0.3."""
    X, clean = _loans(300)
    y = clean + 0.3 * np.random.default_rng(1).normal(size=len(X))
    bands = np.array(["low", "middle", "high"])[np.digitize(y, [-0.6, 0.3])]
    return {
        "numbers": AutoRegressor(effort="fast").fit(X, y),
        "amounts": AutoRegressor(effort="fast", likelihood="gamma").fit(X, np.exp(y)),
        "targets": AutoRegressor(effort="fast").fit(X, np.column_stack([y, 1e3 * y**2])),
        "two": AutoClassifier(effort="fast").fit(X, y > 0),
        "three": AutoClassifier(effort="fast").fit(X, bands),
    }


@pytest.fixture(scope="session")
def small(models, briefly):
    with briefly(600):
        return {task: compress(model, n_centers=48) for task, model in models.items()}
