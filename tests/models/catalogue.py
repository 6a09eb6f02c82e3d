"""Every recorded model: the rows that it takes and, for those in format-*/more, how it was made.

Each release has to be able to import this module, and some pickles need the classes defined here.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from in_process import run_eigenfit
from models import make, release_1
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import eigenfit as ef
from eigenfit import filters, kernels

N_ROWS = 60


class ClippedRegressor(ef.SpectralRegressor):
    """A user's subclass with a fitted attribute of its own."""

    def fit(self, X, y):
        super().fit(X, y)
        self.highest_ = np.median(y)
        return self

    def predict(self, X):
        return np.minimum(super().predict(X), self.highest_)


class RenamedClassifier(ef.AutoClassifier):
    """A user's subclass that changes nothing."""


class RidgeFilter(filters.Filter):
    def __call__(self, s, reg):
        return 1 / (s + reg)


def ridge_filter(s, reg):
    return 1 / (s + reg)


def table(n_rows, start=0):
    """All columns and targets of the recorded models. Nothing in it is drawn at random."""
    (rows, y), i = make.rich_table(n_rows, start), np.arange(start, start + n_rows)
    amount = np.exp(y + i * 47 % 11 / 5)
    return rows.assign(
        wait=pd.to_timedelta(i * 17 % 50, unit="h"),
        moment=pd.Timestamp("2021-03-01", tz="Europe/Paris") + pd.to_timedelta(i * 7 % 500, "h"),
        size=pd.Categorical(np.array(["S", "M", "L"])[i * i % 3], ["S", "M", "L"], ordered=True),
        visits=pd.array(np.where(i % 8 == 0, None, i % 5), "Int64"),
        serial=[f"order-{k:05}" for k in i],
        y=y,
        other=rows["a"] * rows["b"] + i * 31 % 7 / 10,
        grade=np.array(["low", "middle", "high"])[np.digitize(y, [0, 1])],
        is_high=y > 0.5,
        band=np.clip(np.floor(3 * y + 3), 0, 7).astype(int),
        due=np.array(["2024-01-01", "2024-07-01"], "M8[ns]")[(y > 0.5).astype(int)],
        count=np.exp(y).round(),
        amount=amount,
        claim=amount * (i * 13 % 5 < 2),
        typo=y + 100 * (i == 7),
        fanned=rows["b"] + np.exp(1.5 * rows["a"]) * (i * 71 % 13 - 6) / 20,
        rising=i % 180 / 10 + i % 3 + np.sin(i) / 5,
    )


def sales(n_rows, start=0):
    rows = release_1.sales(n_rows, start)
    outcome = np.where((np.arange(n_rows) + start) * 37 % 101 > 65, "late", "paid")
    price = pd.to_numeric(rows["price"].str.lstrip("$")).fillna(30)
    return rows.assign(
        outcome=outcome, price=price, sold=pd.to_datetime(rows["sold"], dayfirst=True)
    )


def as_wide_sparse(X):
    """Each number switches on one of 300 columns, as a word does in a bag of words."""
    hot = (X.to_numpy()[:, :, None] * 2).round() == np.arange(-150, 150)
    return sparse.csr_matrix(hot.reshape(len(X), -1).astype(float))


def as_kernel_matrix(X):
    return rbf_kernel(X, table(N_ROWS)[list(X)])


@dataclass(frozen=True)
class Case:
    """`build` takes X and y, and returns what is stored. `limits` are constants of the release."""

    build: Callable | None = None
    columns: str = "a b"
    target: str = "y"
    convert: Callable | None = None
    table: Callable = table
    n_rows: int = N_ROWS
    limits: dict = field(default_factory=dict)
    forms: tuple = ("eigenfit", "pickle.gz")
    formats: tuple = (1, 2, 3)

    def forms_in(self, format):
        """From format 3 on, a pickle holds the state of the file."""
        return self.forms[:1] if format >= 3 else self.forms

    def select(self, rows):
        X, targets = rows[self.columns.split()], self.target.split()
        y = rows[targets if len(targets) > 1 else self.target]
        return (self.convert(X) if self.convert else X), y


def fitted(name, *arguments, weights=False, groups=False, errors=False, **options):
    def build(X, y):
        i = np.arange(len(y))
        extras = {"sample_weight": i % 4} if weights else {}
        extras |= {"groups": i // 3} if groups else {}
        extras |= {"y_std": 0.1 + i % 3 / 5} if errors else {}
        return getattr(ef, name)(*arguments, **options).fit(X, y, **extras)

    return build


def spectral(*arguments, **options):
    return fitted("SpectralRegressor", *arguments, **options)


def gp(*arguments, **options):
    return fitted("GPRegressor", *arguments, **options)


def auto(*arguments, **options):
    return fitted("AutoRegressor", *arguments, **{"effort": "fast"} | options)


def auto_classifier(*arguments, **options):
    return fitted("AutoClassifier", *arguments, **{"effort": "fast"} | options)


def additive(**options):
    return fitted("AdditiveRegressor", **options)


def streamed(name, **options):
    def build(X, y):
        batches = [(X[k : k + 50], y[k : k + 50]) for k in range(0, len(y), 50)]
        return getattr(ef, name)(**options).fit_batches(batches)

    return build


def compressed(build):
    return lambda X, y: ef.compress(build(X, y), n_centers=6)


def certificate(estimator, **options):
    return lambda X, y: ef.certify(estimator, X, y, **options)


def by_command(subcommand, options, target_format="{}"):
    """Returns the bytes of the file that the command wrote."""

    def build(X, y):
        with TemporaryDirectory() as folder:
            source, model = Path(folder, "rows.csv"), Path(folder, "model.eigenfit")
            X.join(y.map(target_format.format)).to_csv(source, index=False, date_format="%d/%m/%Y")
            run = run_eigenfit(
                subcommand, source, "--target", y.name, "-o", model, *options.split()
            )
            assert run.status == 0, run.stderr
            return model.read_bytes()

    return build


def with_repeats(X, y):
    positions = np.r_[: len(y), : len(y), :20]
    shifts = np.arange(len(y)) * 47 % 11 / 5
    return auto()(X.iloc[positions], (y + shifts).iloc[positions])


def with_note(X, y):
    model = spectral("linear")(X, y)
    model.trained_on_ = "May"
    return model


def reopened(name, format=1):
    """A model of an earlier release, for a later one to store again in its own format."""
    return lambda *_: ef.load(make.HERE / f"format-{format}" / "more" / f"{name}.eigenfit")


def in_pipeline(estimator):
    return make_pipeline(StandardScaler(), estimator).fit


MIXED, RICH = "a gaps colour", "a colour day note vector history"
_ALL_1 = "a b gaps colour shop day open same"
SALES = {"table": sales, "columns": "mass discount sold shop"}
FILE, PICKLE, JOBLIB = ({"forms": (form,)} for form in ("eigenfit", "pickle.gz", "joblib"))
ONLY_1, ONLY_2, UNTIL_2 = {"formats": (1,)}, {"formats": (2,)}, {"formats": (1, 2)}
FROM_2, PLAIN = {"formats": (2, 3)}, {"likelihood": "gaussian"}
LARGE = {"MOST_CHOLESKY_ROWS": 50}
ROUGH = LARGE | {"misses_detail": lambda *_: True, "NEIGHBORS": 20}
# From 0.3 on, these decide that a member predicts from the nearest rows.
ROUGH |= dict.fromkeys(("can_use_neighbors", "neighbors_suffice"), lambda *_: True)
ROUGH |= {"rough_units": lambda _data, _folds, _error, units, **_: units}
STREAM = {"MOST_COLLECTED_ROWS": 60, "MOST_AUTO_ROWS": 100, "PILOT_ROWS": 60}

#: The models in the folders named "more".
MORE = {
    "targets": Case(spectral(per_target=True, weights=True), target="y other"),
    "linear": Case(with_note, convert=np.asarray),
    "cholesky": Case(spectral("matern", solver="cholesky", fit_intercept=False, groups=True)),
    "iterative": Case(spectral(solver="iterative"), convert=lambda X: X.to_numpy(np.float32)),
    "nystrom": Case(spectral(centers=15, selection="gcv")),
    "early-stopping": Case(spectral(filter="landweber", solver="iterative"), **UNTIL_2),
    "precomputed": Case(spectral("precomputed"), convert=as_kernel_matrix),
    "wide-sparse": Case(spectral(), convert=as_wide_sparse, **FROM_2),
    "streamed": Case(streamed("SpectralRegressor", centers=15), n_rows=150, limits=STREAM),
    "two-classes": Case(
        fitted("SpectralClassifier", class_weight="balanced"), target="is_high", **UNTIL_2
    ),
    "date-classes": Case(fitted("SpectralClassifier", "linear"), target="due"),
    "lasso-targets": Case(fitted("SparseBasisRegressor"), target="y other"),
    "lasso-two-classes": Case(fitted("SparseBasisClassifier"), target="is_high", **UNTIL_2),
    "gp-centres": Case(gp("matern", centers=15, trend="linear", weights=True), **FROM_2),
    "gp-targets": Case(gp("rbf", trend="linear"), target="y other", **FROM_2),
    "gp-no-trend": Case(gp("rbf", trend=None, noise=0.1), convert=np.asarray, **FROM_2),
    "gp-groups": Case(gp(groups=True), **ONLY_2),
    "gp-updated": Case(
        lambda X, y: gp("rbf")(X[:40], y[:40]).partial_fit(X[40:], y[40:]), **FROM_2
    ),
    "gp-streamed": Case(streamed("GPRegressor", centers=15), n_rows=150, limits=STREAM, **FROM_2),
    "gp-nearest": Case(gp("rbf", centers="nearest", trend="linear"), target="y other", **FROM_2),
    "gp-gamma": Case(gp("rbf", likelihood="gamma", trend="linear"), target="amount", **FROM_2),
    "gp-tweedie": Case(gp("rbf", likelihood="tweedie", weights=True), target="claim", **FROM_2),
    "gp-poisson": Case(gp("rbf", likelihood="poisson", centers=15), target="count", **FROM_2),
    "gp-two-classes": Case(fitted("GPClassifier", "rbf"), target="is_high", **FROM_2),
    "gp-classes": Case(fitted("GPClassifier", "rbf", centers=15), target="grade", **FROM_2),
    "auto-text": Case(auto_classifier(), RICH, "is_high", n_rows=110, **ONLY_2),
    "auto-two-classes": Case(auto_classifier(class_weight="balanced"), MIXED, "is_high", **ONLY_1),
    "auto-types": Case(auto(cv=TimeSeriesSplit(3)), "a wait moment size visits serial"),
    "auto-targets": Case(auto(weights=True, groups=True), MIXED, "y other"),
    "auto-classes": Case(
        auto_classifier(), target="band", convert=np.asarray, n_rows=90, **UNTIL_2
    ),
    "auto-repeats": Case(with_repeats, **UNTIL_2),
    "auto-counts": Case(auto(likelihood="poisson", weights=True), target="count", **FROM_2),
    "auto-claims": Case(auto(likelihood="tweedie"), target="claim", **FROM_2),
    "auto-skewed": Case(auto(effort="default"), target="amount", n_rows=500, **ONLY_1),
    "auto-float32": Case(
        auto(), n_rows=120, limits=LARGE | {"fitting.MOST_SMALL_ROWS": 50}, **FROM_2
    ),
    "auto-iterative": Case(auto(), n_rows=120, limits=LARGE | {"EIGH_ROWS": 20}, **ONLY_1),
    "auto-nearest": Case(
        auto(), n_rows=120, limits=ROUGH | {"MOST_RIVALLED_ROWS": 0, "_UNRIVALLED": 1e9}, **FROM_2
    ),
    "auto-nearest-blend": Case(
        auto(), n_rows=120, limits=ROUGH | {"blend_weights": lambda *_: np.r_[0.6, 0.4]}, **ONLY_2
    ),
    "auto-streamed": Case(streamed("AutoRegressor", effort="fast"), n_rows=150, limits=STREAM),
    "auto-gp": Case(lambda X, y: auto(ef.GPRegressor("rbf"))(X, y), MIXED, **FROM_2),
    "auto-lasso": Case(auto_classifier(ef.SparseBasisClassifier()), MIXED, "grade"),
    "auto-ridge": Case(auto(Ridge()), MIXED, **PICKLE, **FROM_2),
    "auto-logistic": Case(
        auto_classifier(LogisticRegression()), MIXED, "grade", **PICKLE, **UNTIL_2
    ),
    "small-spectral": Case(compressed(spectral()), target="y other", convert=np.asarray, **FROM_2),
    "small-gp": Case(compressed(fitted("GPClassifier", "rbf")), target="is_high", **ONLY_2),
    "small-text": Case(compressed(auto()), RICH, n_rows=110, **FROM_2),
    "command-classes": Case(by_command("fit", "--effort fast"), target="outcome", **SALES, **FILE),
    "command-prices": Case(
        by_command("fit", "--effort fast --time sold", "${:.2f}"),
        target="price",
        **SALES,
        **FILE,
        **FROM_2,
    ),
    "command-kernel": Case(
        by_command("fit", "--kernel matern --filter cutoff"), MIXED, **FILE, **UNTIL_2
    ),
    "command-certified": Case(by_command("certify", "--effort fast"), MIXED, "grade", **FILE),
    "resaved-classifier": Case(reopened("auto-two-classes"), MIXED, "is_high", **FROM_2),
    "resaved-regressor": Case(reopened("auto-targets"), MIXED, "y other", **FROM_2),
    "certificate": Case(certificate(ef.SpectralRegressor(), y_range=(-4, 5)), **PICKLE),
    "certificate-margin": Case(
        certificate(ef.SpectralClassifier(), method="pac_bayes"),
        target="is_high",
        **PICKLE,
        **UNTIL_2,
    ),
    "certificate-foreign": Case(
        certificate(Ridge(), method="progressive", y_range=(-4, 5)), **PICKLE, **ONLY_2
    ),
    "subclass": Case(ClippedRegressor(filter=RidgeFilter()).fit, **PICKLE),
    "auto-subclass": Case(
        RenamedClassifier(effort="fast").fit, target="is_high", **PICKLE, **UNTIL_2
    ),
    "gp-own-kernel": Case(gp(release_1.Cauchy(2.0) + kernels.Linear()), **PICKLE, **FROM_2),
    "pipeline": Case(in_pipeline(ef.SpectralClassifier()), target="grade", **PICKLE),
    "grid-search": Case(
        GridSearchCV(ef.SpectralRegressor(), {"reg": [0.01, 1]}).fit, **JOBLIB, **UNTIL_2
    ),
    "auto-joblib": Case(auto(), **JOBLIB),
    "unfitted-spectral": Case(
        lambda *_: ef.SpectralRegressor(kernels.Basis(PolynomialFeatures())), **PICKLE, **UNTIL_2
    ),
    "unfitted-lasso": Case(
        lambda *_: ef.SparseBasisClassifier(), target="grade", **PICKLE, **UNTIL_2
    ),
    "unfitted-auto": Case(lambda *_: ef.AutoRegressor(effort="fast"), MIXED, **PICKLE),
    "unfitted-gp": Case(lambda *_: ef.GPRegressor(kernels.Matern()), **PICKLE, **ONLY_2),
}
MORE |= {
    name: replace(case, formats=(3,))
    for name, case in {
        "gp-student": Case(gp("rbf"), target="typo"),
        "gp-lognormal": Case(gp("rbf", likelihood="lognormal"), target="amount"),
        "gp-dispersed": Case(gp("rbf", likelihood="negative_binomial"), target="count"),
        "gp-known-errors": Case(gp("rbf", errors=True)),
        "gp-varying": Case(gp("rbf"), target="fanned", n_rows=120),
        "gp-rotated": Case(gp(kernels.Matern("rotated"), **PLAIN)),
        "gp-levels": Case(gp("rbf", **PLAIN), "a colour"),
        "gp-panel": Case(gp(**PLAIN), "day colour", "rising"),
        "gp-state-space": Case(gp(kernels.Periodic(3.0, 1.0), centers="nearest", **PLAIN), "a"),
        "auto-student": Case(auto(), target="typo"),
        "auto-lognormal": Case(auto(likelihood="lognormal"), target="amount"),
        "auto-dispersed": Case(auto(likelihood="negative_binomial"), target="count"),
        "auto-known-errors": Case(auto(errors=True)),
        "auto-varying": Case(auto(), target="fanned", n_rows=120),
        "auto-panel": Case(auto(), "day colour a", "rising", n_rows=90),
        "additive-counts": Case(additive(likelihood="poisson", weights=True), MIXED, "count"),
        "additive-pair": Case(additive(interactions=[("a", "b")], groups=True), target="other"),
        "additive-two-classes": Case(
            fitted("AdditiveClassifier", monotonic_cst={"b": 1}), target="is_high"
        ),
        "command-additive": Case(by_command("fit", "--model additive"), target="price", **SALES),
        "resaved-given": Case(reopened("../AutoGiven"), _ALL_1),
        "resaved-shops": Case(reopened("../AutoRegressor"), _ALL_1),
        "resaved-text": Case(reopened("auto-text", 2), RICH, "is_high"),
        "linear-rows": Case(gp("linear", **PLAIN), **PICKLE),
        "functions": Case(spectral(rbf_kernel, filter=ridge_filter), **PICKLE),
    }.items()
}

#: The models that make.py and release_1.py wrote. Any other takes two numbers and predicts y.
_FIRST = {
    "format-1/AutoRegressor": Case(columns=_ALL_1),
    "format-1/AutoClassifier": Case(columns=_ALL_1, target="grade"),
    "format-1/AutoGiven": Case(columns=_ALL_1),
    "format-1/AutoForeign": Case(columns=_ALL_1),
    "format-1/command": Case(target="price", **SALES),
    "format-2/AutoRegressor": Case(columns=f"{_ALL_1} note vector history near_a"),
    "format-2/AutoClassifier": Case(columns=MIXED, target="grade"),
    "format-2/CompressedClassifier": Case(columns=MIXED, target="grade"),
    "format-2/CompressedRegressor": Case(columns=MIXED, target="amount"),
    "format-2/amounts": Case(columns=MIXED, target="amount"),
    "format-2/counts": Case(target="count"),
    "format-2/given": Case(columns="a shop"),
}
_FIRST |= {name.replace("-2/", "-3/"): case for name, case in _FIRST.items() if "-2/" in name}
_FIRST |= {
    "format-3/AdditiveRegressor": _FIRST["format-2/AutoRegressor"],
    "format-3/AdditiveClassifier": _FIRST["format-2/AutoClassifier"],
    "format-3/CompressedAdditiveRegressor": _FIRST["format-2/AutoRegressor"],
    "format-3/CompressedAdditiveClassifier": _FIRST["format-2/AutoClassifier"],
    "format-3/crosses": Case(columns="a shop colour"),
    "format-3/noises": Case(target="y claim"),
    "format-3/gaps": Case(columns="a", target="y other"),
    "format-3/series": Case(columns="day"),
    "format-3/forecast": Case(columns="day", target="rising"),
    "format-3/CompressedForecast": Case(columns="day", target="rising"),
}

#: Models of each class and each kind of member, likelihood and column, which do the costly tasks.
SAMPLES = {
    "format-1": """
        SpectralRegressor SpectralClassifier SparseBasisRegressor SparseBasisClassifier
        AutoRegressor AutoClassifier AutoForeign command command-classes certificate
        unfitted-auto unfitted-spectral
    """,
    "format-2": """
        SpectralClassifier targets SparseBasisRegressor lasso-two-classes gp-targets gp-classes
        counts nearest auto-text auto-repeats auto-counts auto-nearest-blend auto-gp auto-ridge
        command-certified resaved-classifier CompressedClassifier small-spectral RegressionStages
        ClassificationStages pipeline unfitted-gp
    """,
    "format-3": """
        gp-levels gp-student gaps forecast crosses additive-counts CompressedAdditiveClassifier
        command-additive
    """,
}


def folder_of(path):
    return path.parents[path.parent.name == "more"]


def is_sample(path):
    names = SAMPLES.get(folder_of(path).name, "").split()
    return bool(os.environ.get("EVERY_TASK")) or path.name.split(".")[0] in names


def case_of(path):
    name = path.name.split(".")[0]
    if path.parent.name == "more":
        return MORE[name]
    return _FIRST.get(
        f"{path.parent.name}/{name}", Case(target="grade" if "Class" in name else "y")
    )


def stored_in(folder):
    """The paths of a format's models."""
    return sorted(
        path for path in folder.rglob("*") if path.suffix in (".eigenfit", ".gz", ".joblib")
    )


def is_first_form(path):
    """Whether this is a model file, or else the only form in which its model was stored."""
    file = path.with_name(f"{path.name.split('.')[0]}.eigenfit")
    return path == file or not file.exists()
