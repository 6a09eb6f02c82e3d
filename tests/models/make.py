"""Small models that between them hold every stored class.

The tests fit them anew. At a release, record.py writes them to the folder of the new format.
"""

import gzip
import json
import pickle
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer

import eigenfit
from eigenfit import filters, kernels

HERE = Path(__file__).parent


def table(n_rows, start=0):
    """Rows of every kind of column, from a formula so that no release of NumPy changes them."""
    i = np.arange(start, start + n_rows)
    X = pd.DataFrame(
        {
            "a": (i * 37 % 101) / 25 - 2,
            "b": (i * 53 % 89) / 22 - 2,
            "gaps": np.where(i % 9 == 0, np.nan, i % 7),
            "colour": np.array(["red", "green", "blue"])[i % 3],
            "shop": [f"s{k % 70}" for k in i],
            "day": np.datetime64("2020-01-01") + (i * 5 % 900).astype("m8[D]"),
            "open": i % 5 < 2,
            "same": 1,
        }
    )
    y = np.sin(2 * X["a"]) + X["b"] / 2 + (i % 3 == 1) + (i * 71 % 13 - 6) / 20
    return X, y.rename("y")


def inputs(name, X):
    return X if name.startswith("Auto") else X[["a", "b"]]


def rich_table(n_rows, start=0):
    """`table`, with free text, lists, and a column that moves with another."""
    (X, y), i = table(n_rows, start), np.arange(start, start + n_rows)
    words = ["quick", "slow", "kind", "late", "cheap", "broken", "fine"]
    more = {
        "note": [f"the {words[k % 7]} order was {words[k * k % 5]} {k % 11} times" for k in i],
        "vector": [[k % 3, k % 5 / 2] for k in i],
        "history": [list(range(k % 4 + 1)) for k in i],
        "near_a": X["a"] + (i * 29 % 17) / 40,
    }
    return X.assign(**more), y


def fit_all():
    """Fitted models that between them hold every class that this release makes."""
    X, y = rich_table(110)
    labels = pd.Series(np.array(["low", "middle", "high"])[np.digitize(y, [0, 1])], name="y")
    two, mixed, twice = X[["a", "b"]], X[["a", "gaps", "colour"]], np.r_[:60, :60]
    regressor, basis = eigenfit.SpectralRegressor, kernels.Basis(PolynomialFeatures(3))
    process = kernels.Additive(kernels.Matern()) + kernels.Periodic(3).on("a") * kernels.Tanimoto()
    models = {
        "SpectralRegressor": regressor(2 * kernels.Matern() + kernels.Linear(), cv=KFold(3)),
        "SpectralClassifier": eigenfit.SpectralClassifier(
            filter=filters.NuMethod(), class_weight={"low": 2}
        ),
        "SparseBasisRegressor": eigenfit.SparseBasisRegressor(SplineTransformer(), reg=0.002),
        "SparseBasisClassifier": eigenfit.SparseBasisClassifier(PolynomialFeatures(3), reg=0.01),
        "GPRegressor": eigenfit.GPRegressor(process, trend=["b"]),
        "GPClassifier": eigenfit.GPClassifier("rbf", class_weight={"low": 2}),
        "nearest": eigenfit.GPRegressor(centers="nearest"),
        "centres": eigenfit.GPRegressor("rbf", centers=20),
        "basis": regressor(basis, filter=filters.IteratedTikhonov(3)),
        "sigmoid": regressor(kernels.Sigmoid(0.3), filter=filters.Coefficient()),
        "polynomial": regressor(kernels.Polynomial(2) * kernels.RBF(), filter=filters.Cutoff()),
        "flow": regressor(kernels.Laplacian(), filter=filters.GradientFlow()),
        "landweber": regressor(kernels.RBF([1, 2]), filter=filters.Landweber()),
    }
    for name, model in models.items():
        model.fit(two, labels if name.endswith("Classifier") else y)
    regressor, classifier = eigenfit.AutoRegressor, eigenfit.AutoClassifier
    noisy = np.exp(y + np.arange(110) * 47 % 11 / 5)
    models |= {
        "counts": eigenfit.GPRegressor("rbf", likelihood="poisson").fit(two, np.exp(y).round()),
        "groups": eigenfit.GPRegressor("rbf", likelihood="gaussian").fit(
            two, y, groups=np.arange(110) // 5
        ),
        "noises": eigenfit.GPRegressor("rbf").fit(two, np.column_stack([y, noisy * (two.a > 0)])),
        "AutoRegressor": regressor(effort="fast").fit(X, y),
        "AutoClassifier": classifier().fit(mixed, labels),
        "amounts": regressor().fit(mixed.iloc[twice], noisy.iloc[twice]),
        "given": regressor(eigenfit.SpectralRegressor("matern")).fit(X[["a", "shop"]], y),
    }
    from eigenfit.kernels._series import SameSeries, Season  # Earlier releases run this file too.

    day, step = X[["day"]], np.arange(110)
    rising = step / 10 + np.sin(step) / 5
    plain = {"kernel": "rbf", "likelihood": "gaussian"}
    gapped = np.column_stack([np.sin(2 * two.a), np.where(step % 3, np.nan, np.sin(2 * two.a))])
    parts = kernels.Sphere(kernels.RBF(2.0)) + kernels.Oscillator(3.0, 2.0).on("a")
    parts += Season(7.0, 2, 1.5, 90.0).on("a") * SameSeries().on("b")
    models |= {
        "few": eigenfit.GPRegressor("rbf").fit(two[:12], y[:12]),
        "gaps": eigenfit.GPRegressor(**plain).fit(two[["a"]][:24], gapped[:24]),
        "sphere": eigenfit.GPRegressor(parts, likelihood="gaussian").fit(two[:30], y[:30]),
        "series": eigenfit.GPRegressor(likelihood="gaussian").fit(day, y),
        "forecast": regressor(effort="fast").fit(day, rising),
        "repeats": regressor(effort="fast").fit(two.iloc[twice], (step * 47 % 11)[twice]),
    }
    shops = X[["a", "shop"]].assign(colour=np.array(["red", "green", "blue"])[step % 9 // 3])
    with patch("eigenfit._tabular.crosses._RARE", 20):  # A shop with two rows is then rare.
        models["crosses"] = regressor(effort="fast").fit(shops, y)
    models["CompressedRegressor"] = eigenfit.compress(models["amounts"], n_centers=8)
    models["CompressedClassifier"] = eigenfit.compress(models["AutoClassifier"], n_centers=8)
    models["CompressedForecast"] = eigenfit.compress(models["forecast"], n_centers=8)
    models["AdditiveRegressor"] = eigenfit.AdditiveRegressor(monotonic_cst={"a": 1}).fit(X, y)
    models["AdditiveClassifier"] = eigenfit.AdditiveClassifier(interactions=1).fit(mixed, labels)
    for name in ("AdditiveRegressor", "AdditiveClassifier"):
        models[f"Compressed{name}"] = eigenfit.compress(models[name])
    for name, kind, target, limits in (
        ("RegressionStages", eigenfit.SpectralRegressor, y, (-4, 5)),
        ("ClassificationStages", eigenfit.SpectralClassifier, labels, None),
    ):
        stage = kind(kernels.RBF(1.0))
        certificate = eigenfit.certify(stage, two, target, method="progressive", y_range=limits)
        models[name] = certificate.estimator
    return models


METHODS = ["predict", "predict_interval", "predict_proba", "decision_function"]
METHODS += ["predict_quantiles", "novelty"]


def outputs(model, methods=METHODS):
    X, found = rich_table(8, start=1000)[0][list(model.feature_names_in_)], {}
    for name in methods:
        if hasattr(model, name):
            found[name] = getattr(model, name)(X, *[[0.1, 0.5]] * (name == "predict_quantiles"))
    return found


def write_all(folder):
    """A pickle holds the state of the file, so one for each public estimator is enough."""
    models, predictions = fit_all(), {}
    folder.mkdir()
    for name, model in models.items():
        eigenfit.save(model, folder / f"{name}.eigenfit")
        if name in eigenfit.__all__:
            (folder / f"{name}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(model), mtime=0))
        predictions[name] = {key: values.tolist() for key, values in outputs(model).items()}
    (folder / "predictions.json").write_text(json.dumps(predictions) + "\n")
