"""The full model, as a function of encoded rows, and the rows that it is to be imitated on."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from eigenfit._auto.repeats import row_keys
from eigenfit._backends import Backend
from eigenfit._backends.base import blocks
from eigenfit._columns import EncodedColumn, TableEncoder
from eigenfit._columns.codings import NumberCoding
from eigenfit._common import Array
from eigenfit._compress.encoding import SharedEncoding
from eigenfit._compress.models import Compressed
from eigenfit._compress.outline import Outline
from eigenfit._data.disclosure import FEWEST_SOURCES
from eigenfit._estimators.expansion import KernelModel
from eigenfit._estimators.frames import SECONDS_PER_DAY
from eigenfit._estimators.sources import FitSources, linked_sources
from eigenfit._estimators.summary import FitSummary
from eigenfit._estimators.table_model import TableModel, predictor_of
from eigenfit._explain.background import Background
from eigenfit._explain.effects import importances
from eigenfit._explain.shapley import QuickScores
from eigenfit._inference.likelihoods import NUMERIC
from eigenfit._uncertainty.probabilities import PLAIN_SLOPES, ClassCalibration
from eigenfit._uncertainty.quantiles import Quantiles

_MOST_ROWS, _MOST_CELLS = 100_000, 2**23
#: Of the given rows that are new to the model, a share is set aside if that makes enough.
_TESTED_SHARE, _TESTED_ROWS = 0.5, (100, 2000)


@dataclass(frozen=True)
class Teacher:
    """A fitted model behind an encoder, which a Spectral or GP estimator gets here.

    Attributes
    ----------
    rows : ndarray of shape (m, width)
        The training rows and most of the given ones. They start with those of the `outline`.
    tests : ndarray of shape (n, width)
        The other given rows, if any.
    importances : ndarray of shape (n_columns,)
    quantiles : callable or None
        From encoded rows and levels to quantiles (n, k, n_levels), if the model has any.
    lowest : ndarray of shape (k,) or None
        What no numeric target is below.
    calibration : ClassCalibration, Quantiles or None
        The classes', or else the quantiles of an Auto model that has them.
    background : Background or None
    encoding, outline
        The encoder and the rows, as far as they may be shared.
    """

    model: Any
    encoder: TableEncoder
    scores: QuickScores
    rows: Array
    tests: Array
    importances: Array
    likelihood: str  # Of several targets that differ in it, it is the Gaussian one.
    quantiles: Callable[[Array, Array], Array] | None
    lowest: Array | None
    calibration: ClassCalibration | Quantiles | None
    background: Background | None
    sources: FitSources
    encoding: SharedEncoding
    outline: Outline

    @property
    def fit(self) -> FitSummary:
        return self.sources.fit

    @property
    def has_classes(self) -> bool:
        return bool(is_classifier(self.model))

    def relevance(self, encoder: TableEncoder) -> Array:
        """Each of this encoder's columns' part of its raw column's importance."""
        sources = encoder.sources
        return self.importances[sources] / np.bincount(sources)[sources]

    def label(self, Z: Array, backend: Backend) -> Array:
        """The scores (n, k) of many encoded rows."""
        parts = [Z[part] for part in blocks(len(Z), 1024)]
        has_threads = not isinstance(self.model, TableModel)
        return np.concatenate(list((map if has_threads else backend.map)(self.scores, parts)))


def teacher_of(model: Any, X: Any) -> Teacher:
    if isinstance(model, Compressed):
        raise ValueError("This model is compressed already. Compress the full one again.")
    if not isinstance(model, TableModel | KernelModel):
        raise ValueError(
            f"compress takes a fitted Auto, Spectral or GP estimator; got a {type(model).__name__}."
        )
    check_is_fitted(model)
    return (_of_table_model if isinstance(model, TableModel) else _of_single)(model, X)


def _of_table_model(model: TableModel, X: Any) -> Teacher:
    predictor = predictor_of(model)
    background: Any = predictor.background or None
    calibration: Any = predictor.calibration or None
    kept = [background.rows] if background else []
    _require_rows(kept, given := [] if X is None else list(predictor.encoded_blocks(X)))
    scores, has_quantiles = predictor.function.quick(), isinstance(calibration, Quantiles)
    quantiles = (lambda Z, levels: calibration(Z, scores(Z), levels)) if has_quantiles else None
    about = model.feature_importances_, getattr(model, "likelihood_", "gaussian"), quantiles
    parts = predictor.function.lowest, calibration, background
    rows, tests, shareable = _divide(model, predictor.encoder, kept, given)
    return Teacher(model, predictor.encoder, scores, rows, tests, *about, *parts, *shareable)


def _of_single(model: Any, X: Any) -> Teacher:
    frame = getattr(model, "_frame_", None)
    if frame and frame.kinds.dates:
        raise ValueError(
            "A Gaussian process of dates cannot be compressed, since it would lose its forecast. "
            "Fit AutoRegressor or AutoClassifier and compress that, or export this model with "
            "to_onnx."
        )
    if model._precomputed or sparse.issparse(model.centers_):
        what = (
            "A precomputed kernel has no" if model._precomputed else "A wide sparse X has too many"
        )
        raise ValueError(
            f"{what} columns to place centres in. For a small model, fit with centers=256 instead "
            "of compressing."
        )
    kept = [] if model.centers_ is None else [model.centers_]
    _require_rows(kept, given := [] if X is None else [model._check_X(X)])
    given = [part.toarray() if sparse.issparse(part) else part for part in given]
    known, names = (
        np.vstack(kept + given, dtype=np.float64),
        getattr(model, "feature_names_in_", None),
    )
    coded = frame.columns if frame else [None] * known.shape[1]
    units = np.array([SECONDS_PER_DAY if c and c.kind == "duration" else 1.0 for c in coded])
    encoder = _plain_encoder(known * units, coded, names, type(model).__name__)
    of_codes = copy(model)  # It takes the rows as its centres hold them.
    vars(of_codes).pop("_frame_", None)

    def encode(rows: Array) -> Array:
        Z = np.empty((len(rows), encoder.width))
        for j, column in enumerate(encoder.columns):
            if isinstance(column.coding, NumberCoding):
                Z[:, column.start] = column.coding.standardise(rows[:, j] * units[[j]])
            elif column.coding:
                Z[:, column.start] = rows[:, j]
        return Z

    def raw(Z: Array) -> Any:
        rows = np.tile(known[0], (len(Z), 1))
        for j, column in enumerate(encoder.columns):
            if isinstance(column.coding, NumberCoding):
                rows[:, j] = column.coding.restore(Z[:, column.start]) / units[j]
            elif column.coding:
                rows[:, j] = Z[:, column.start]
        return rows if names is None else pd.DataFrame(rows, columns=names)

    def quantiles(Z: Array, levels: Array) -> Array:
        return of_codes.predict_quantiles(raw(Z), levels).reshape(len(Z), -1, len(levels))

    scores = QuickScores(lambda Z: of_codes._scores(raw(Z)), 4 * len(kept[0]) if kept else 1)
    encoded = ([encode(part) for part in side] for side in (kept, given))
    rows, tests, shareable = _divide(model, encoder, *encoded)
    likelihood, lowest, calibration = getattr(model, "likelihood_", "gaussian"), None, None
    if not (isinstance(likelihood, str) and model._one_target_):
        likelihood = "gaussian"
    if is_classifier(model):
        calibration = ClassCalibration.with_log_odds(getattr(model, "_slopes_", PLAIN_SLOPES))
    else:
        is_positive = NUMERIC[likelihood].has_log_link
        lowest = np.full(shareable[0].fit.n_targets, 0.0 if is_positive else -np.inf)
    has_quantiles = hasattr(model, "predict_quantiles")
    about = importances(scores, rows, encoder), likelihood, quantiles if has_quantiles else None
    parts = lowest, calibration, None
    return Teacher(model, encoder, scores, rows, tests, *about, *parts, *shareable)


def _plain_encoder(X: Array, coded: list[Any], names: Array | None, owner: str) -> TableEncoder:
    """Unlike a fitted encoder, it takes no column for an identifier.

    `coded` has a process's own column for each category and duration, and None for each number.
    """
    encoder, stop = TableEncoder(owner, named=names is not None), 0
    for j, values in enumerate(X[:: 1 + len(X) // _MOST_ROWS].T):
        column = EncodedColumn(f"x{j}" if names is None else names[j], "number", start=stop)
        if coded[j]:
            column = replace(coded[j], start=stop)
        if column.kind != "category":
            column.fit(values, np.ones(len(values)), None)
        column.stop = stop = stop + bool(column.coding)
        column.kind = column.kind if column.coding else "dropped"
        encoder.columns.append(column)
    return encoder


def _require_rows(kept: list[Any], given: list[Any]) -> None:
    if not kept + given:
        raise ValueError("This model has kept no rows to compress it on. Give a table of some.")


def _divide(
    model: Any, encoder: TableEncoder, kept: list[Array], given: list[Array]
) -> tuple[Array, Array, tuple[FitSources, SharedEncoding, Outline]]:
    """The rows to learn from, those to test on, and what may be shared of the former.

    Given rows that are known add nothing.
    """
    known, new = (
        np.vstack([(kept + given)[0][:0], *side], dtype=np.float64) for side in (kept, given)
    )
    random = np.random.default_rng(0)
    new = random.permutation(new[~np.isin(row_keys(new), row_keys(known), kind="sort")])
    n_tested = min(int(_TESTED_SHARE * len(new)), _TESTED_ROWS[1])
    n_tested *= n_tested >= _TESTED_ROWS[0]
    rows, sources = np.vstack([known, new[n_tested:]]), FitSources(model._summary())
    # Given rows may be of any of the fit's groups, so they cannot count as further ones.
    n_counted = len(known) if sources.has_groups else len(rows)
    order = np.append(random.permutation(n_counted), np.arange(n_counted, len(rows)))
    order = order[: min(_MOST_ROWS, _MOST_CELLS // rows.shape[1])]
    rows, counted = rows[order], order[:n_counted]
    if sources.has_groups or (n_counted == len(known) and sources.fit.kept_rows is not None):
        counted_sources = sources.kept[counted]
    else:
        counted_sources = linked_sources(rows, encoder)
    if not counted_sources.are_enough:
        noun = "groups" if sources.has_groups else "different rows"
        raise ValueError(
            f"A compressed model holds only what {FEWEST_SOURCES} {noun} have in common, and this "
            f"model has kept {counted_sources.count}. Fit it on more, or use the full model."
        )
    Z = rows[: len(counted)]
    encoding = SharedEncoding.of(encoder, Z, counted_sources, sources.fewest_counted)
    outline = Outline.of(encoding.to_shared(Z), counted_sources, encoding.encoder)
    return rows, new[:n_tested], (sources, encoding, outline)
