"""Graphs, as onnxruntime runs them, against the models that they were made from."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import rough
from scipy import sparse, special
from sklearn.base import clone, is_classifier
from sklearn.linear_model import Ridge
from sklearn.preprocessing import PolynomialFeatures

from eigenfit import (
    AdditiveRegressor,
    AutoClassifier,
    AutoRegressor,
    GPClassifier,
    GPRegressor,
    SparseBasisRegressor,
    SpectralClassifier,
    SpectralRegressor,
    compress,
    load,
    report,
    save,
    to_onnx,
)
from eigenfit import kernels as k
from eigenfit._export.special import COMPOSED

onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.usefixtures("short_fit")

RANDOM = np.random.default_rng(0)
X, NEW = RANDOM.normal(size=(60, 3)), 2 * RANDOM.normal(size=(40, 3))
Y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.1 * RANDOM.normal(size=60)
TASKS = "numbers", "amounts", "targets", "two", "three"


@pytest.fixture
def serve(tmp_path):
    """From a model and rows to the graph's outputs, by name."""

    def run(model, rows, **export):
        """A model of None stands for the one before."""
        if model is not None:
            to_onnx(model, path := str(tmp_path / "model.onnx"), **export)
            onnx.checker.check_model(path, full_check=True)
            options = runtime.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = 1, 4
            run.session = runtime.InferenceSession(path, options)
        rows = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows).add_prefix("x")
        inputs = run.session.get_inputs()
        feed = {given.name: as_input(rows[given.name], given.type) for given in inputs}
        names = [output.name for output in run.session.get_outputs()]
        return dict(zip(names, run.session.run(None, feed), strict=True))

    return run


def as_input(column, kind):
    if kind == "tensor(string)":
        return np.array(["" if pd.isna(cell) else str(cell) for cell in column], object)
    if column.dtype.kind == "M":
        column = column.dt.tz_localize(None) - pd.Timestamp("1970")
    return (column.dt.total_seconds() if column.dtype.kind == "m" else column).to_numpy(np.float64)


def assert_agrees(serve, model, rows):
    found, expected = serve(model, rows), model.predict(rows)
    first = next(iter(found.values()))
    assert first.shape == expected.shape
    if is_classifier(model):
        assert first.tolist() == expected.tolist()
        assert_allclose(found["probabilities"], model.predict_proba(rows), atol=2e-5, rtol=0)
    else:
        assert (np.abs(first - expected) <= 1e-5 * np.ptp(expected, axis=0)).all()
        ends = np.stack([found["lower"], found["upper"]], axis=-1)
        unit = np.ptp(expected, axis=0)[..., None]
        assert_allclose(ends / unit, model.predict_interval(rows) / unit, rtol=1e-5, atol=1e-4)
    return found


@pytest.mark.parametrize(
    "kernel",
    [
        *("rbf", "laplacian", "linear", "polynomial", "tanimoto"),
        *(k.Matern(nu=nu) for nu in (0.5, 1.5, 2.5)),
        k.RBF([1, np.inf, 2]),
        k.Additive(k.Matern(1.0)) + 0.5,
        0.3 * k.Periodic([2, 3], [1, 2]).on([2, 0]) * k.RBF(3.0) + k.Linear().on(slice(1, None)),
    ],
    ids=repr,
)
@pytest.mark.parametrize("kind", [SpectralRegressor, GPRegressor])
def test_every_kernel(serve, kind, kernel):
    assert_agrees(serve, kind(kernel).fit(X, Y), np.vstack([NEW, X[:5]]))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (SpectralRegressor("sigmoid", filter="coefficient"), Y),
        (SpectralRegressor(centers=20), np.column_stack([Y, 1e6 + X[:, 2]])),
        (SpectralRegressor(0.123 * k.RBF(9.0) + 0.7 * k.RBF(5.0), reg=1e-11), Y),
        (SpectralClassifier(), Y > 0),
        (SpectralClassifier(), np.array(list("abc"))[np.digitize(Y, [-1, 1])]),
        (GPRegressor("rbf", trend=[1]), np.column_stack([Y, 100 * Y**2])),
        (GPRegressor("linear", trend=None), Y),
        (GPRegressor("rbf", likelihood="poisson", trend="linear"), np.round(np.exp(Y))),
        (GPRegressor(k.RBF() + k.Linear(), likelihood="gamma", centers=20), np.exp(Y)),
        (GPRegressor("rbf", likelihood="poisson"), np.round(5000 * np.exp(X[:, 0] / 3))),
        (GPRegressor("rbf", likelihood="tweedie"), np.maximum(Y, 0)),
        (GPClassifier("rbf"), np.where(Y > 0, 7, -2)),
        (GPClassifier(1e3 * k.RBF(1.0), trend=None), Y > 0),
        (GPClassifier("matern", trend=[0]), np.digitize(Y, [-1, 1])),
        (AutoRegressor(SpectralRegressor()), Y),
        (AutoClassifier(GPClassifier("rbf")), Y > 0),
    ],
    ids=lambda value: repr(value)[:60] if hasattr(value, "fit") else "",
)
def test_every_estimator(serve, model, y):
    assert_agrees(serve, model.fit(X, y), NEW)


@pytest.mark.parametrize("kernel", [k.Matern(), k.RBF().on([0]) * k.Periodic(3.0).on([1])])
def test_the_nearest_rows(serve, shrink, kernel):
    shrink(NEIGHBORS=12)
    model = GPRegressor(kernel, centers="nearest", trend=[2])
    assert_agrees(serve, model.fit(X, np.column_stack([Y, 50 * Y**2])), NEW)


@pytest.mark.parametrize("centers", ["all", "nearest"])
@pytest.mark.parametrize("kernel", [k.Matern("rotated"), k.Sphere(k.Matern())], ids=repr)
def test_a_map_with_a_gap(serve, shrink, kernel, centers):
    shrink(NEIGHBORS=12)
    places, y = rough(300)
    is_gap = np.linalg.norm(places - 0.5, axis=1) < 0.35
    model = GPRegressor(kernel, centers=centers, trend=[1]).fit(60 * places[~is_gap], y[~is_gap])
    assert centers == "all" or len(model._fit_.posterior.knots) > 10
    assert_agrees(serve, model, 60 * places[is_gap])


@pytest.mark.parametrize("n_columns", [1, 2, 6])
def test_the_search_is_exact_among_clusters_and_far_from_them(serve, shrink, n_columns):
    shrink(NEIGHBORS=25, MOST_LEARNING_ROWS=100, NEAREST_SAMPLE=100)
    random = np.random.default_rng(0)
    rows = random.normal(size=(900, n_columns)) * random.choice([0.01, 1, 30], (900, 1))
    y = random.normal(size=700)
    model = GPRegressor(1 * k.Matern(20.0, nu=0.5), noise=0.1, centers="nearest").fit(rows[200:], y)
    found = assert_agrees(serve, model, np.vstack([rows[:200], 1e3 * rows[:9]]))["prediction"]
    for n in 0, 1, 64:
        assert_allclose(serve(None, rows[:n])["prediction"], found[:n], atol=1e-9)


def test_the_nearest_rows_of_a_smooth_function_without_noise(serve):
    rows = np.random.default_rng(0).random((330, 2))
    model = GPRegressor(1 * k.RBF(0.5), noise=0, centers="nearest")
    assert_agrees(serve, model.fit(rows[30:], np.sin(3 * rows[30:]).prod(axis=1)), rows[:30])


def test_an_auto_model_that_predicts_from_the_nearest_rows(serve, shrink):
    shrink(FEWEST_NEAREST_ROWS=1000, PILOT_ROWS=200, NEIGHBORS=12)
    shrink(MOST_LEARNING_ROWS=600, NEAREST_SAMPLE=1000)
    places, y = rough(4050)
    rows = pd.DataFrame(places, columns=["u", "v"]).assign(kind=list("abc") * 1350)
    model = AutoRegressor(effort="fast").fit(rows[50:], y[50:])
    assert model.estimators_[0].solver_ == "nearest"
    assert_agrees(serve, model, rows[:50])


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_columns_far_from_zero_keep_their_digits(serve, kernel):
    assert_agrees(serve, SpectralRegressor(kernel).fit(X + 1e9, Y), NEW + 1e9)


@pytest.mark.parametrize(
    ("model", "cell"),
    [
        (SpectralRegressor(), np.nan),
        (SpectralRegressor("linear"), np.inf),
        (GPRegressor(k.RBF().on([0])), np.nan),
        (GPRegressor(k.Matern(), centers="nearest"), -np.inf),
        (AutoRegressor(effort="fast"), np.inf),
    ],
)
def test_an_invalid_row_gets_no_number_and_leaves_the_others_alone(serve, shrink, model, cell):
    shrink(NEIGHBORS=12)
    rows = NEW[:3].copy()
    rows[1, 1] = cell
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        model.fit(X, Y).predict(rows)
    found, valid = serve(model, rows), serve(None, NEW[:3])
    assert list(found) == ["prediction", "lower", "upper"]
    for name, values in found.items():
        assert_array_equal(values, np.where([True, False, True], valid[name], np.nan))


@pytest.mark.parametrize(
    ("model", "labels", "cell"),
    [
        (SpectralClassifier(), ["approve", "reject"], np.nan),
        (SpectralClassifier("linear"), [0, 1, -1], np.inf),
        (GPClassifier("rbf"), [False, True], np.nan),
        (AutoClassifier(effort="fast"), [False, True], -np.inf),
    ],
)
def test_an_invalid_row_stops_a_classifier(serve, model, labels, cell):
    model.fit(X, np.array(labels)[np.digitize(Y, [0, 1][: len(labels) - 1])])
    assert_agrees(serve, model, NEW)
    rows = NEW[:3].copy()
    rows[1, 1] = cell
    feed = {given.name: rows[:, int(given.name[1])].copy() for given in serve.session.get_inputs()}
    for output in ("prediction", "probabilities"):
        with pytest.raises(Exception, match="Invalid input: a row has an infinity"):
            serve.session.run([output], feed)


def test_an_interval_that_would_be_too_large_is_left_out(serve, monkeypatch):
    monkeypatch.setattr("eigenfit._export.single.MOST_INTERVAL_CENTERS", 59)
    model = GPRegressor("rbf").fit(X, Y)
    with pytest.warns(UserWarning, match="no outputs 'lower' and 'upper'.*60 centres"):
        assert_allclose(serve(model, NEW)["prediction"], model.predict(NEW))
    assert list(serve(model, NEW, interval=False)) == ["prediction"]


@pytest.mark.parametrize("n", [5, 30])
@pytest.mark.parametrize("model", [SpectralRegressor(), AutoRegressor(effort="fast")])
def test_the_interval_of_a_fit_on_few_rows(serve, model, n):
    found = assert_agrees(serve, model.fit(X[:n], np.abs(Y[:n])), NEW)
    assert np.isinf(found["upper"]).all() == (n < 9)


def test_the_distributions_behind_intervals_against_scipy():
    random = np.random.default_rng(0)
    shapes, shares = 10 ** random.uniform(-2, 8, 2000), random.uniform(0.001, 0.999, 2000)
    x = special.gammaincinv(shapes, shares)
    assert_allclose(COMPOSED["gammainc"](shapes, x), special.gammainc(shapes, x), atol=2e-6)
    shifts = 10 ** random.uniform(-3, 5, 2000)
    x = (np.sqrt(shifts) + 3 * random.normal(size=2000)) ** 2
    assert_allclose(COMPOSED["chndtr"](x, 2, shifts), special.chndtr(x, 2, shifts), atol=2e-6)


@pytest.mark.usefixtures("small")
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("form", ["models", "small"])
def test_raw_columns_with_gaps_and_new_levels(serve, loans, form, task, request):
    rows = loans(80, seed=3)[0]
    rows.loc[:4, "town"], rows.loc[3:7, "owner"] = "Paris", None
    rows.loc[8:10, "income"], rows.loc[11:12, "spent"] = np.nan, [-5, 1e300]
    rows.loc[13:17, "town"] = ["OSLO", "oslo", "N/A", "TROMSØ", "None"]
    found = assert_agrees(serve, request.getfixturevalue(form)[task], rows)
    assert [given.name for given in serve.session.get_inputs()] == list(rows.drop(columns="same"))
    assert np.flatnonzero(found["unknown_cells"]).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("estimator", [None, SpectralRegressor()])
def test_levels_are_known_as_they_were_spelt(serve, estimator):
    odd = [" Private", "mS", "MS", "Straße", "U.S.A.", "007", "iPhone  X"]
    levels, codes = np.array([*odd, *(f"deLuxe {i}" for i in range(70))]), np.arange(231) % 77
    rows = pd.DataFrame(
        {
            "prediction": levels[codes],
            "_0": pd.Categorical(codes % 5, ordered=True),
            "flag": codes % 2 == 0,
            "x": np.cos(np.arange(231.0)),
        }
    )
    model = AutoRegressor(estimator).fit(rows, np.sin(codes) + rows["x"] + rows["flag"])
    found = assert_agrees(serve, model, rows)
    assert list(found) == ["prediction_", "unknown_cells", "lower", "upper"]
    assert not found["unknown_cells"].any()
    floats = serve(model, rows.assign(_0=codes % 5 * 1.0, flag=rows["flag"] * 1))
    assert_array_equal(floats["prediction_"], found["prediction_"])


def respelt(text, random):
    """The text in another case, Unicode form and spacing."""
    cases = str, str.upper, str.lower, str.title, mixed_case
    text = unicodedata.normalize(random.choice(["NFC", "NFD"]), random.choice(cases)(text))
    pads = ["", " ", "   ", "\t", "\r\n", "\xa0", "\u3000", "\ufeff", " \u200b"]
    text = text.replace(" ", " " + random.choice(pads))
    return random.choice(pads) + text + random.choice(pads)


def mixed_case(text):
    return "".join(c.upper() if j % 2 and c.isascii() else c.lower() for j, c in enumerate(text))


def test_a_graph_forgives_spacing_case_and_unicode_form(serve):
    random = np.random.default_rng(0)
    towns = np.array(["São Paulo", "Rio de Janeiro", "ÅRHUS", "Нижний Новгород", "Straße", ""])
    units = np.array(["mS", "MS", "NAT", "NaT"])
    codes = random.integers([6, 4, 2], size=(300, 3))
    rows = pd.DataFrame(
        {"town": towns[codes[:, 0]], "unit": units[codes[:, 1]], "owner": ["yes", "no"] * 150}
    )
    model = AutoRegressor(effort="fast").fit(rows, codes @ [1, 7, 0.3] + (rows["owner"] == "no"))
    odd = rows.map(respelt, random=random)
    odd["unit"] = odd["unit"].str.replace("\ufeff|\u200b", "", regex=True)
    assert not assert_agrees(serve, model, odd)["unknown_cells"].any()
    new = rows[:3].assign(town=["Sao Paulo", "Rio de", "word " * 500], unit=["x", "MS", "MS"])
    assert serve(None, new)["unknown_cells"].tolist() == [2, 1, 1]


def test_a_value_just_below_a_knot_takes_that_knots_effect(serve):
    levels = np.arange(200) % 10
    model = AdditiveRegressor(interactions=0).fit(levels[:, None], levels % 3 + np.tile(Y, 4)[:200])
    knots = np.arange(10.0)[:, None]
    assert_agrees(serve, model, np.vstack([knots - j * np.spacing(knots) / 2 for j in range(9)]))


def test_a_level_costs_a_graph_few_bytes(tmp_path):
    sizes = []
    for n_levels in (100, 400):
        rows = pd.DataFrame({"shop": [f"Corner Shop {j % n_levels:03}" for j in range(800)]})
        model = AutoRegressor(SpectralRegressor("linear", reg=1.0)).fit(rows, np.arange(800) % 4)
        to_onnx(model, tmp_path / "model.onnx")
        graph = onnx.load(tmp_path / "model.onnx").graph
        sizes.append(sum(node.ByteSize() for node in graph.node))
    assert (sizes[1] - sizes[0]) / 300 < 5 * len("Corner Shop 000")


@pytest.mark.filterwarnings("ignore:Compression raises")
@pytest.mark.parametrize(("start", "zone"), [("1968-06", None), ("2021", "America/New_York")])
def test_dates_and_durations(serve, briefly, start, zone):
    random = np.random.default_rng(0)
    hours = random.integers(24 * 1100, size=200)
    sold = pd.Timestamp(start, tz=zone) + pd.to_timedelta(hours, "h")
    waited = pd.to_timedelta(random.exponential(3600, 200).round(), "s")
    rows = pd.DataFrame({"sold": sold, "waited": waited, "paid": sold + 500 * waited})
    y = (
        np.sin(sold.hour / 3.8)
        + (sold.day_of_week > 4)
        + hours / 1e4
        + waited.total_seconds() / 3600
    )
    rows.loc[::17, "sold"] = pd.NaT
    model = AutoRegressor(effort="fast").fit(rows[:150], np.array(y)[:150])
    assert "time of day, weekday, season" in model.columns_["sold"]
    rows.loc[::19, ["waited", "paid"]] = pd.NaT
    with briefly():
        assert_agrees(serve, compress(model, n_centers=16), rows)
    assert_agrees(serve, model, rows)
    in_milliseconds = rows[1:3].assign(sold=[1.6e9, 1.6e12])
    assert np.isnan(serve(None, in_milliseconds)["prediction"]).tolist() == [False, True]


def test_a_date_that_repeats_a_training_row_is_found(serve):
    dates = pd.date_range("1969-12-25", periods=80, freq="6h")
    rows = pd.DataFrame({"at": dates[np.arange(240) % 80]})
    y = np.random.default_rng(1).normal(size=80)[np.arange(240) % 80]
    model = AutoRegressor(effort="fast").fit(rows, y)
    assert np.abs(model._predictor_.function.repeats.shifts).mean() > 0.1
    assert_agrees(serve, model, rows[:80])


@pytest.mark.parametrize(("least", "is_taken"), [(5, False), (0.9, False), (0.12, True)])
def test_a_percentage_that_may_be_a_fraction(serve, least, is_taken):
    rates = np.append(least, np.linspace(5, 25, 59)).round(2)
    rows = pd.DataFrame({"rate": [f"{rate}%" for rate in rates], "kind": list("abc") * 20})
    model = AutoRegressor(effort="fast").fit(rows, rates + Y)
    found = serve(model, rows.assign(rate=rates))
    assert_allclose(found["prediction"], model.predict(rows), atol=1e-4)
    found = serve(None, rows[:3].assign(rate=[0.12, 0, 1.5]))
    assert np.isfinite(found["prediction"]).tolist() == [is_taken, True, True]
    assert found["unknown_cells"].tolist() == [0 if is_taken else -1, 0, 0]


def test_percentages_and_markers_of_missing_values(serve):
    rows = pd.DataFrame({"rate": [f"{x:.1f}%" for x in 20 + 3 * X[:, 0]], "size": X[:, 1]})
    rows["sold"] = pd.date_range("2020", periods=60)[np.argsort(np.argsort(Y))]
    model = AutoRegressor(effort="fast").fit(rows, Y)
    model._predictor_.encoder.na_values = ["-999", "unknown", "1900-01-01"]
    rows = pd.DataFrame({"rate": [15, 22.5, 25], "size": [0, -999, 1]})
    sold = ["2020-01-05", "2020-02-20", "1900-01-01"]
    found = serve(model, rows.assign(sold=pd.to_datetime(sold)))
    assert_allclose(found["prediction"], model.predict(rows.assign(sold=sold)), atol=1e-5)


@pytest.mark.parametrize("kind", [AutoRegressor, AutoClassifier])
def test_rows_that_repeat_a_training_row(serve, kind):
    rows = np.column_stack([X, np.arange(60) % 2, np.arange(60) % 3 - 1])[np.arange(180) % 60]
    y = np.random.default_rng(1).integers(2, size=60)[np.arange(180) % 60]
    model = kind(effort="fast").fit(rows, y)
    assert np.abs(model._predictor_.function.repeats.shifts).mean() > 0.1
    assert_agrees(serve, model, np.vstack([rows[:60], rows[:60] + 1e-3]))


def test_the_classes_are_in_the_metadata(serve, models, loans):
    serve(models["three"], loans(1)[0])
    notes = serve.session.get_modelmeta().custom_metadata_map
    assert json.loads(notes["classes"]) == ["high", "low", "middle"]


def test_a_model_of_the_first_release(serve):
    folder = Path(__file__).parents[1] / "models" / "format-1"
    rows = pd.DataFrame(NEW[:, :2], columns=["a", "b"])
    assert_agrees(serve, load(folder / "SpectralClassifier.eigenfit"), rows)
    auto = load(folder / "AutoRegressor.eigenfit")
    with pytest.raises(ValueError, match=r"'shop'.*first release"):
        to_onnx(auto, "unwritten")


class Own(k.RBF):
    pass


PHRASES = ["very good", "quite bad", "a bit late", "too small", "well made"]
REVIEWS = pd.DataFrame({"review": [" and ".join(RANDOM.choice(PHRASES, 4)) for _ in X]})
WIDE = sparse.random(60, 5000, 0.01, "csr", random_state=0)


@pytest.mark.parametrize(
    ("model", "rows", "name"),
    [
        (AutoRegressor(effort="fast"), REVIEWS, "the text column 'review'"),
        (AutoRegressor(effort="fast"), pd.DataFrame({"v": list(X)}), "the list column 'v'"),
        (AutoRegressor(effort="fast"), pd.DataFrame({"": X[:, 0]}), "the column ''"),
        (AutoRegressor(Ridge()), X, "a Ridge"),
        (Ridge(), X, "a Ridge"),
        (SparseBasisRegressor(), X, "a SparseBasisRegressor"),
        (SpectralRegressor(Own(1.0)), X, "the kernel Own"),
        (SpectralRegressor(lambda A, B: A @ B.T), X, "the kernel <lambda>"),
        (SpectralRegressor(k.Basis(PolynomialFeatures())), X, "the kernel Basis"),
        (SpectralRegressor("precomputed"), X @ X.T, "a precomputed kernel"),
        (SpectralRegressor("rbf"), WIDE, "a fit on a wide sparse X"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_anything_else_is_refused_by_name(model, rows, name, tmp_path):
    model.fit(rows, Y)
    with pytest.raises(ValueError, match=f"^Cannot export {name} to ONNX"):
        to_onnx(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("verbose", [False, True])
def test_a_fit_says_first_which_columns_stop_an_export(capsys, verbose):
    rows = REVIEWS.assign(v=list(X), sold=pd.date_range("2020", periods=60)[np.argsort(Y)])
    model = AutoRegressor(effort="fast", verbose=verbose).fit(rows, Y)
    assert [name for name, use in model.columns_.items() if "ONNX" in use] == ["review", "v"]
    said = capsys.readouterr().err
    assert "The text column 'review' will stop an export" in said if verbose else not said


def test_without_the_extra_its_name_is_given(models, monkeypatch):
    monkeypatch.setattr("eigenfit._export.find_spec", lambda _: None)
    with pytest.raises(ImportError, match=r"eigenfit\[onnx\]"):
        to_onnx(models["two"], "unwritten")


def noisy_fits():
    """Arguments of `fit` for which "auto" models the noise in each of its ways."""
    random = np.random.default_rng(1)
    rows = random.normal(size=(130, 2))
    signal, errors = np.sin(rows[:, 0]), random.normal(size=130)
    return {
        "student": (rows, signal + 0.1 * errors + 50 * (np.arange(130) == 3), {}),
        "lognormal": (rows, np.exp(2 * signal + errors / 2), {}),
        "varying": (rows, signal + errors * np.exp(rows[:, 1] - 2), {}),
        "tied": (rows, np.maximum(signal + errors / 3, 0), {}),
        "apart": (rows, np.column_stack([signal + errors / 100, errors[::-1]]), {}),
        "known": (rows, signal + errors * rows[:, 1] ** 2, {"y_std": rows[:, 1] ** 2}),
        "groups": (rows, signal + errors[np.arange(130) // 10], {"groups": np.arange(130) // 10}),
    }


@pytest.mark.usefixtures("blank_charts")
@pytest.mark.filterwarnings("ignore:Compression raises", "ignore:Most rows are unlike")
@pytest.mark.usefixtures("short_serving")
@pytest.mark.parametrize(
    "model", [GPRegressor("rbf"), AutoRegressor(effort="fast")], ids=["GP", "Auto"]
)
@pytest.mark.parametrize("noise", noisy_fits())
def test_each_kind_of_noise_is_stored_and_served(serve, model, noise, tmp_path):
    rows, y, arguments = noisy_fits()[noise]
    save(clone(model).fit(rows, y, **arguments), tmp_path / "model")
    model = load(tmp_path / "model")
    assert_agrees(serve, model, NEW[:, :2])
    if noise == "apart":
        report(model, tmp_path / "page.html")
    if noise in ("tied", "known"):
        assert_agrees(serve, compress(model, n_centers=8), NEW[:, :2])
