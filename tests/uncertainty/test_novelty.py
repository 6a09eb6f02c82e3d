"""How unusual a row is, and the warning about a batch of such rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import TimeSeriesSplit

from eigenfit import AutoClassifier, AutoRegressor, load, save
from eigenfit._storage.container import read_file, write_file


def loans(n, seed):
    random = np.random.default_rng(seed)
    income = random.lognormal(10, 0.5, n)
    return pd.DataFrame(
        {
            "rate": random.uniform(5, 25, n),
            "use": random.uniform(0, 100, n),
            "income": income,
            "amount": income * random.lognormal(-1, 0.1, n),
            "purpose": random.choice(["car", "home", "boat"], n, p=[0.6, 0.39, 0.01]),
            "term": random.choice(["short", "long"], n),
            "age": np.where(random.random(n) < 0.1, np.nan, random.normal(40, 10, n)),
        }
    )


X, NEW = loans(800, 0), loans(2000, 1)


@pytest.fixture(scope="module")
def model():
    return AutoClassifier(effort="fast").fit(X, X.rate + X.use / 5 > 25)


def test_rows_like_the_training_rows_spread_evenly(model):
    assert stats.kstest(model.novelty(NEW), "uniform").statistic < 0.06


def test_normal_rows_are_ranked_by_their_density():
    law = stats.multivariate_normal(cov=[[1, 0.8, 0], [0.8, 1, 0], [0, 0, 1]], seed=0)
    rows, new = law.rvs(1000), law.rvs(1000)
    found = AutoRegressor(LinearRegression()).fit(rows, rows[:, 0]).novelty(new)
    assert stats.spearmanr(found, -law.pdf(new))[0] > 0.65


@pytest.mark.parametrize(
    "change",
    [
        {"rate": NEW.rate / 100},
        {"income": 1e300},
        {"income": X.income.quantile(0.9), "amount": X.amount.quantile(0.1)},
        {"purpose": "yacht"},
        {"term": "medium"},
        {"use": np.nan},
    ],
    ids="-".join,
)
def test_rows_without_precedent(model, change):
    assert model.novelty(NEW.assign(**change)).min() > 0.97


def test_gaps_and_new_levels_are_usual_where_training_had_many(model):
    assert np.median(model.novelty(NEW.assign(age=np.nan))) < 0.9
    rows = X.assign(town=[f"t{i // 8 if i < 400 else i}" for i in range(800)])
    model = AutoRegressor(effort="fast").fit(rows, X.rate)
    assert np.median(model.novelty(NEW.assign(town="another"))) < 0.7


def test_a_row_does_not_depend_on_its_batch(model):
    assert_array_equal([model.novelty(NEW[i : i + 1])[0] for i in range(9)], model.novelty(NEW)[:9])


@pytest.mark.parametrize("name", ["rate", "use"])  # The second stays within its range.
def test_a_percentage_typed_as_a_fraction_is_named(model, name):
    with pytest.warns(UserWarning, match=f"unlike the training rows.*of '{name}' were rare"):
        model.predict_proba(NEW.assign(**{name: NEW[name] / 100}))


def test_a_batch_of_several_blocks_is_judged_once(model, monkeypatch):
    monkeypatch.setattr(
        "eigenfit._estimators.predictor.blocks", lambda *_: [slice(900), slice(900, 2000)]
    )
    with pytest.warns(UserWarning, match="combine in unusual ways") as said:
        model.predict(NEW.assign(income=X.income.quantile(0.9), amount=X.amount.quantile(0.1)))
    assert len(said) == 1


def test_ordinary_batches_get_no_warning(model):
    odd = NEW.assign(rate=0.1)
    batches = [NEW[start : start + 10] for start in range(0, 200, 10)]
    batches += [NEW.assign(purpose="boat"), odd[:1], pd.concat([odd[:600], NEW[600:]])]
    for batch in batches:  # A warning would be an error.
        assert len(model.predict(batch)) == len(batch)


def test_a_forecast_is_not_unusual_for_being_later():
    rows = NEW[["rate", "use"]].assign(day=np.arange(2000))
    for cv, is_novel in [(None, True), (TimeSeriesSplit(), False)]:
        model = AutoRegressor(LinearRegression(), cv=cv).fit(rows[:300], rows.rate[:300])
        assert (np.median(model.novelty(rows[600:])) > 0.9) == is_novel


@pytest.mark.parametrize("n", [1, 2, 5])
def test_a_few_rows(n):
    found = AutoRegressor(effort="fast").fit(X[:n], X.rate[:n]).novelty(NEW[:30])
    assert ((found >= 0) & (found <= 1)).all()


def test_no_row_is_kept(model):
    Z, prototypes = model._predictor_.encoder.transform(X), model._predictor_.novelty.prototypes
    assert prototypes(Z).min() > 0.1
    kept = [*prototypes.centers, *(values for values, _ in model._predictor_.novelty.margins.knots)]
    assert not np.isin(Z, np.concatenate(kept)).all(axis=1).any()
    assert len(pickle.dumps(model._predictor_.novelty)) < 15_000


def test_the_model_file_keeps_and_checks_it(model, tmp_path):
    save(model, path := tmp_path / "model")
    assert_array_equal(load(path).novelty(NEW), model.novelty(NEW))
    tree, tensors, _ = read_file(path)
    names = [name for name in tensors if ".novelty." in name]
    assert len(names) > 10
    for name in names:
        write_file(path, tree, tensors | {name: tensors[name] * np.nan})
        with pytest.raises(ValueError, match="damaged"):
            load(path)
