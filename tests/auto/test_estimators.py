"""AutoRegressor and AutoClassifier as users meet them."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, TimeSeriesSplit, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from eigenfit import AutoClassifier, AutoRegressor, SpectralRegressor
from eigenfit._auto import blend, design


def table(n, seed=0):
    """A raw frame, its clean target, and one with noise of size 0.2."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "x": random.uniform(-2, 2, n),
            "size": random.lognormal(size=n),
            "colour": random.choice(["red", "green", "blue"], n),
            "day": np.datetime64("2020-01-01") + random.integers(300, size=n).astype("m8[D]"),
            "idle": np.where(random.random(n) < 0.1, np.nan, random.normal(size=n)),
            "code": [f"c{seed}-{i}" for i in range(n)],
        }
    )
    clean = (np.sin(2 * X.x) + 0.3 * np.log(X["size"]) + (X.colour == "red")).to_numpy()
    return X, clean, clean + 0.2 * random.normal(size=n)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def covered(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


NEW, NEW_CLEAN, NEW_Y = table(2000, seed=1)


@pytest.fixture(scope="module")
def model():
    X, _, y = table(250)
    return AutoRegressor().fit(X, pd.Series(y, name="height"))


@pytest.fixture
def one_round(monkeypatch):
    """Saves time where the size of the validation set is not the point."""
    monkeypatch.setattr(design, "_ENOUGH_VALIDATION_ROWS", 1)


@pytest.mark.usefixtures("short_fit", "one_round")
@parametrize_with_checks(
    [AutoRegressor(), AutoClassifier(), AutoRegressor(effort="fast"), AutoClassifier(effort="fast")]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_a_raw_table_is_learnt(model):
    assert rmse(model.predict(NEW), NEW_CLEAN) < 0.11
    assert model.validation_error_ == pytest.approx(rmse(model.predict(NEW), NEW_Y), rel=0.15)
    assert 0.86 < covered(model, NEW, NEW_Y) < 0.95
    assert model.weights_.sum() == pytest.approx(1)
    assert len(model.weights_) == len(model.estimators_)
    assert (
        model._record_.target_name,
        model._record_.n_rows,
        model._record_.n_validation_rows,
    ) == ("height", 250, 250)


def test_importances_and_effects_are_those_of_the_true_function(model):
    variances = np.array([np.var(np.sin(2 * NEW.x)), 0.09, 2 / 9, 0, 0, 0])
    np.testing.assert_allclose(model.feature_importances_, variances / variances.sum(), atol=0.08)
    first = model._record_.effects[0]
    assert first["name"] == "x"
    assert np.std(first["means"][:, 0] - np.sin(2 * first["values"])) < 0.1


def test_columns_are_matched_by_name_in_any_frame(model):
    expected = model.predict(NEW[:20])
    np.testing.assert_array_equal(model.predict(NEW[:20][NEW.columns[::-1]]), expected)
    np.testing.assert_array_equal(model.predict(pl.from_pandas(NEW[:20])), expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(NEW[:20]), expected)
    assert np.isfinite(model.predict_interval(NEW[:3].assign(colour="pink", x=1e30))).all()


@pytest.mark.usefixtures("one_round")
def test_weights_act_as_repeats_and_the_target_has_no_scale():
    X, _, y = table(70)
    X, counts = X.drop(columns="code"), np.random.default_rng(0).integers(4, size=70)
    repeats = np.repeat(np.arange(70), counts)
    weighted = AutoRegressor().fit(X, y, sample_weight=1000 * counts)
    repeated = AutoRegressor().fit(X.iloc[repeats], 1e-9 * y[repeats])
    np.testing.assert_allclose(weighted.predict(NEW), 1e9 * repeated.predict(NEW), atol=1e-4)


def test_two_columns_are_found_among_hundreds():
    random = np.random.default_rng(0)
    X = random.normal(size=(450, 400))
    X[:, 7], clean = 1, X[:, 100] + X[:, 333]
    model = AutoRegressor(effort="fast").fit(X[:150], clean[:150] + 0.3 * random.normal(size=150))
    assert rmse(model.predict(X[150:]), clean[150:]) < 0.2
    assert model.feature_importances_[[100, 333]].min() > 0.25
    assert model.feature_importances_[7] == 0


@pytest.mark.parametrize("n", [300, 1200])
def test_errors_are_honest_among_columns_of_noise(n):
    random = np.random.default_rng(0)
    X = random.normal(size=(n + 2000, 40))
    y = X[:, 0] + random.normal(size=len(X))
    model = AutoRegressor(effort="fast").fit(X[:n], y[:n])
    assert model.validation_error_ == pytest.approx(rmse(model.predict(X[n:]), y[n:]), rel=0.1)
    assert 0.86 < covered(model, X[n:], y[n:]) < 0.94


@pytest.mark.parametrize("n", [120, 3300])
@pytest.mark.usefixtures("short_descent")
def test_validation_groups_never_reach_the_kernel_that_they_judge(n, monkeypatch):
    X, _, y = table(n)
    groups, results = np.arange(n) % 30, []

    def spy(training, *others):
        results.append((training.array.rows().X[:, 0], design.learn_kernels(training, *others)))
        raise InterruptedError  # The rest of the fit is not needed.

    def judged_kernel(targets):
        with pytest.raises(InterruptedError):
            AutoRegressor(effort="fast", n_jobs=1).fit(
                X.assign(x=groups + 0.0), targets, groups=groups
            )
        learned = results[-1][1]
        return (learned.trials[0] if learned.trials else learned.kernels)[0]

    monkeypatch.setattr("eigenfit._auto.procedure.learn_kernels", spy)
    before = judged_kernel(y)
    x, part = results[0][0], results[0][1].parts[0]
    assert part.any() and not set(x[part]) & set(x[~part])
    shuffled = np.array(y)
    shuffled[part] = shuffled[part][::-1]
    np.testing.assert_allclose(judged_kernel(shuffled).amplitudes, before.amplitudes, rtol=1e-3)
    shuffled[~part] = shuffled[~part][::-1]
    assert not np.allclose(judged_kernel(shuffled).amplitudes, before.amplitudes, rtol=5e-3)


def test_groups_and_time_order_give_the_error_on_new_ones():
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(40), 6)
    X = random.normal(size=(40, 3))[groups] + 0.01 * random.normal(size=(240, 3))
    y = random.normal(size=40)[groups]  # nothing carries over to a new group
    assert AutoRegressor(effort="fast").fit(X, y, groups=groups).validation_error_ > 0.7 * y.std()
    in_time = AutoRegressor(effort="fast", cv=TimeSeriesSplit(3)).fit(X, y)
    assert in_time.validation_error_ > 0.7 * y.std()
    assert in_time.estimators_[0].selection_ == "cv"


def test_a_new_group_does_not_know_its_own_level():
    groups = np.repeat([0, 1], 40)
    X = np.random.default_rng(0).normal(size=(80, 2))
    model = AutoRegressor(effort="fast").fit(X, 10.0 * groups, groups=groups)
    assert model.validation_error_ == pytest.approx(10)


@pytest.mark.parametrize("n", [100, 1000])
@pytest.mark.usefixtures("short_descent")
def test_a_single_split_gives_the_error_on_its_test_rows(n):
    X, _, y = table(n)
    past, future = np.split(np.arange(n), [9 * n // 10])
    model = AutoRegressor(effort="fast", cv=[(past, future)]).fit(
        X.drop(columns="code"), y + 5 * (np.arange(n) > past[-1])
    )
    assert model._record_.n_validation_rows == len(future)
    assert model.validation_error_ == pytest.approx(5, rel=0.1)


def test_a_rare_class_is_ranked_well_and_keeps_its_share():
    random = np.random.default_rng(0)
    X = random.normal(size=(9000, 12))
    risk = expit(1.2 * X[:, 0] - 4.3)
    y = random.random(9000) < risk
    found = AutoClassifier(effort="fast").fit(X[:3500], y[:3500]).predict_proba(X[3500:])[:, 1]
    assert roc_auc_score(y[3500:], found) > roc_auc_score(y[3500:], risk[3500:]) - 0.02
    assert found.mean() == pytest.approx(y[:3500].mean(), rel=0.25)


@pytest.mark.parametrize("likelihood", ["poisson", "gamma", "tweedie"])
def test_counts_and_amounts_are_recognised_and_stay_positive(likelihood):
    random = np.random.default_rng(0)
    X = random.uniform(-2, 2, (1500, 3))
    mean = np.exp(X[:, 0] + 0.5 * X[:, 1])
    counts = random.poisson(mean)
    y = {"poisson": counts, "gamma": random.gamma(4, mean / 4), "tweedie": random.gamma(counts)}
    model = AutoRegressor(effort="fast").fit(X[:500], y[likelihood][:500])
    assert model.likelihood_ == likelihood
    assert np.abs(np.log(model.predict(X[500:]) / mean[500:])).mean() < 0.2
    plain = AutoRegressor(effort="fast", likelihood="gaussian").fit(X[:60], y[likelihood][:60])
    assert plain.likelihood_ == "gaussian"
    for own in (model, plain):
        with pytest.warns(UserWarning, match="unlike the training rows"):
            assert min(own.predict(3 * X).min(), own.predict_interval(3 * X).min()) >= 0


def test_amounts_of_many_magnitudes_and_one_wild_amount():
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 2))
    logs = np.sin(2 * X[:, 0]) + X[:, 1] / 2 + random.normal(0, 0.2, 200)
    model = AutoRegressor(effort="fast").fit(X, np.exp(6 * logs))
    assert model.likelihood_ == "gamma"
    assert np.corrcoef(np.log(model.predict(X)), logs)[0, 1] > 0.9
    model.fit(X, np.append(1e9, np.exp(logs[1:])))
    assert model.outliers_.tolist() == [0]
    assert np.std(np.log(model.predict(X)) - logs) < 0.3


def test_a_category_of_many_levels_is_learnt_as_well_as_its_means_allow():
    random = np.random.default_rng(0)
    codes, effects = random.integers(150, size=2200), random.normal(size=150)
    X = pd.DataFrame({"shop": [f"s{code}" for code in codes], "x": random.normal(size=2200)})
    clean = effects[codes] + X.x.to_numpy()
    model = AutoRegressor(effort="fast").fit(X[:1200], (clean + random.normal(0, 0.5, 2200))[:1200])
    assert rmse(model.predict(X[1200:]), clean[1200:]) < 1.25 * 0.5 / 8**0.5


@pytest.mark.parametrize("most_small_rows", [3000, 500])
def test_the_validation_of_many_classes_does_not_flatter(most_small_rows, monkeypatch):
    monkeypatch.setattr("eigenfit._auto.design.MOST_SMALL_ROWS", most_small_rows)
    random = np.random.default_rng(13)
    means, labels = 2 * random.normal(size=(100, 5)), random.integers(100, size=5000)
    X = means[labels] + random.normal(size=(5000, 5)) / 2
    model = AutoClassifier(effort="fast").fit(X[:1000], labels[:1000])
    assert model.validation_error_ > 0.75 * (1 - model.score(X[1000:], labels[1000:]))


def test_the_margin_between_two_close_columns_is_found():
    random = np.random.default_rng(0)
    cost, margin = random.lognormal(3, 1, 900), random.normal(0, 0.02, 900)
    X = np.column_stack([cost, cost * (1 + margin), random.normal(size=900)])
    model = AutoClassifier(effort="fast").fit(X[:300], margin[:300] > 0)
    assert model.score(X[300:], margin[300:] > 0) > 0.95


def test_two_columns_are_found_among_many():
    random = np.random.default_rng(0)
    X = random.normal(size=(700, 400))
    y = np.sin(2 * X[:, 311]) + X[:, 150] + 0.3 * random.normal(size=700)
    model = AutoRegressor(effort="fast").fit(X[:400], y[:400])
    assert rmse(model.predict(X[400:]), y[400:]) < 1.25 * 0.3
    assert set(np.argsort(model.feature_importances_)[-2:]) == {150, 311}


@pytest.mark.usefixtures("short_descent", "one_round")
def test_a_repeated_row_is_predicted_by_its_copies_and_the_error_is_that_of_new_rows():
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 8))
    y = X[:, 0] + random.normal(size=600)
    copies = np.r_[:300, :100]
    model = AutoRegressor(effort="fast").fit(X[copies], y[copies])
    assert rmse(model.predict(X[:300]), y[:300]) < 0.1
    assert model.validation_error_ == pytest.approx(rmse(model.predict(X[300:]), y[300:]), rel=0.15)


@pytest.mark.usefixtures("short_descent", "one_round")
def test_more_effort_weighs_more_kernels(monkeypatch):
    X, _, y = table(100)
    counts, weigh = [], blend.blend_weights
    spy = lambda scores, *others: counts.append(len(scores)) or weigh(scores, *others)  # noqa: E731
    monkeypatch.setattr("eigenfit._auto.procedure.blend_weights", spy)
    for effort in ("fast", "default", "best"):
        assert rmse(AutoRegressor(effort=effort).fit(X, y).predict(NEW), NEW_CLEAN) < 0.35
    assert counts[0] < counts[1] < counts[2]


@pytest.mark.parametrize("estimator", [None, SpectralRegressor()])
def test_cv_may_be_a_generator(estimator):
    X, _, y = table(30)
    found, expected = (
        AutoRegressor(estimator, cv=cv).fit(X, y) for cv in (KFold(3).split(X), KFold(3))
    )
    np.testing.assert_array_equal(found.predict(NEW[:5]), expected.predict(NEW[:5]))


def test_a_smooth_function_without_noise_is_fitted_closely():
    X = np.random.default_rng(0).uniform(-1, 1, (1200, 3))
    y = np.sin(2 * X[:, 0]) * X[:, 1] + X[:, 2]
    model = AutoRegressor().fit(X[:200], y[:200])
    assert rmse(model.predict(X[200:]), y[200:]) < 0.008


def test_intervals_follow_the_noise():
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (5500, 3))
    y = X[:, 0] + np.where(X[:, 1] > 0, 0.4, 0.1) * random.normal(size=len(X))
    model = AutoRegressor(effort="fast").fit(X[:1500], y[:1500])
    for side in (X[1500:, 1] > 0.2, X[1500:, 1] < -0.2):
        assert 0.84 < covered(model, X[1500:][side], y[1500:][side]) < 0.96


def test_probabilities_are_near_the_truth_and_follow_class_weights():
    X, clean, _ = table(500)
    y = np.where(np.random.default_rng(2).random(500) < expit(3 * clean - 2), "yes", "no")
    model = AutoClassifier().fit(X[:300], y[:300])
    assert np.abs(model.predict_proba(NEW)[:, 1] - expit(3 * NEW_CLEAN - 2)).mean() < 0.09
    tilted = AutoClassifier(effort="fast", class_weight={"yes": 5}).fit(X, y)
    assert (
        np.abs(tilted.predict_proba(NEW)[:, 1] - expit(3 * NEW_CLEAN - 2 + np.log(5))).mean() < 0.1
    )


def test_several_targets_each_have_their_say():
    X, _, y = table(150)
    model = AutoRegressor(effort="fast").fit(X, np.column_stack([y, 1e6 * X.x**2]))
    assert rmse(model.predict(NEW)[:, 0], NEW_CLEAN) < 0.25
    assert model.predict_interval(NEW[:4]).shape == (4, 2, 2)


@pytest.mark.parametrize("n", [1, 2, 5, 45])
@pytest.mark.usefixtures("one_round")
def test_degenerate_tables_give_a_sensible_fit(n):
    X, _, y = table(n)
    np.testing.assert_allclose(AutoRegressor().fit(X, np.full(n, 7.0)).predict(NEW[:5]), 7)
    assert np.isfinite(AutoRegressor().fit(X, y).predict(NEW[:5])).all()


@pytest.mark.usefixtures("one_round")
def test_a_few_settings_give_their_means_and_rare_classes_are_kept():
    X, _, y = table(240)
    means = pd.Series(y).groupby(X.colour).mean()
    model = AutoRegressor().fit(X[["colour"]], y)
    np.testing.assert_allclose(model.predict(means.index.to_frame()), means, atol=0.1)
    labels = np.where(np.arange(60) == 0, "once", np.where(y[:60] > 0, "high", "low"))
    assert AutoClassifier().fit(X[:60], labels).predict_proba(NEW[:2]).shape == (2, 3)


def test_a_given_estimator_is_fitted_on_the_encoded_columns():
    X, _, y = table(150)
    spectral = AutoRegressor(SpectralRegressor("matern"), cv=3).fit(X, y)
    Z = spectral._predictor_.encoder.transform(X)
    expected = SpectralRegressor("matern", cv=3).fit(Z, y).predict(Z)
    np.testing.assert_allclose(spectral.predict(X), expected)
    ridge = AutoRegressor(Ridge(), cv=KFold(4)).fit(X, y)
    assert ridge.validation_error_ == pytest.approx(rmse(cross_val_predict(Ridge(), Z, y, cv=4), y))
    logistic = AutoClassifier(LogisticRegression()).fit(X, y > 0)
    np.testing.assert_array_equal(
        logistic.predict(X), LogisticRegression().fit(Z, y > 0).predict(Z)
    )


def test_a_given_classifier_without_probabilities_keeps_a_rare_class():
    X = np.linspace(-1, 1, 60)[:, None]
    y = np.where(np.arange(60) == 0, "once", np.where(X[:, 0] > 0, "high", "low"))
    model = AutoClassifier(LinearSVC()).fit(X, y)
    assert model.predict([[-0.5], [0.5]]).tolist() == ["low", "high"]
    assert model.validation_error_ < 0.1


def test_bad_options_are_refused():
    X, _, y = table(30)
    with pytest.raises(ValueError, match="Did you mean 'fast'"):
        AutoRegressor(effort="fats").fit(X, y)
    with pytest.raises(ValueError, match="poisson"):
        AutoRegressor(likelihood="poisson").fit(X, y - 5)
    with pytest.raises(ValueError, match="takes one target"):
        AutoRegressor(likelihood="gamma").fit(X, np.exp(np.column_stack([y, y])))
    with pytest.raises(ValueError, match="which estimator replaces"):
        AutoRegressor(Ridge(), likelihood="gamma").fit(X, np.exp(y))
    with pytest.raises(ValueError, match="scikit-learn classifier"):
        AutoClassifier(Ridge()).fit(X, y > 0)
    with pytest.raises(ValueError, match="cannot honour weights"):
        AutoRegressor(KNeighborsRegressor()).fit(X, y, sample_weight=np.arange(30))
    with pytest.raises(ValueError, match="several times"):
        AutoRegressor().fit_batches(iter([(X, y)]))


def batches(X, y, size):
    return [(X[i : i + size], y[i : i + size]) for i in range(0, len(y), size)]


@pytest.mark.usefixtures("short_descent")
def test_few_batches_give_the_model_of_fit():
    X, _, y = table(100)
    streamed = AutoRegressor(effort="fast").fit_batches(batches(X, y, 30))
    whole = AutoRegressor(effort="fast").fit(X, y)
    np.testing.assert_array_equal(streamed.predict_interval(NEW), whole.predict_interval(NEW))


@pytest.mark.parametrize("cv", [None, TimeSeriesSplit(2)])
def test_a_sorted_stream_is_sampled_throughout_and_fitted_whole(cv, monkeypatch):
    monkeypatch.setattr("eigenfit._thresholds.MOST_AUTO_ROWS", 1500)
    monkeypatch.setattr("eigenfit._thresholds.PILOT_ROWS", 300)
    X, _, y = table(2500)
    order = np.argsort(X.day if cv else X.colour.to_numpy())
    model = AutoRegressor(effort="fast", cv=cv).fit_batches(batches(X.iloc[order], y[order], 300))
    assert model._record_.n_rows == 2500
    n_fitted = model.estimators_[0].path_["n_samples"][0]
    assert n_fitted + (0 if cv else model._record_.n_validation_rows) == 2500
    assert rmse(model.predict(NEW), NEW_CLEAN) < 0.09
    assert 0.87 < covered(model, NEW, NEW_Y) < (1 if cv else 0.93)


def test_a_stream_keeps_a_class_that_has_one_row(monkeypatch):
    monkeypatch.setattr("eigenfit._thresholds.MOST_AUTO_ROWS", 100)
    X, _, y = table(600)
    labels = np.where(np.arange(600) == 555, "once", np.where(y > 0, "high", "low"))
    model = AutoClassifier(effort="fast").fit_batches(batches(X, labels, 100))
    assert model.classes_.tolist() == ["high", "low", "once"]
    assert model.score(NEW, np.where(NEW_CLEAN > 0, "high", "low")) > 0.9
