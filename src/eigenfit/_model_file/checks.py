"""Whether a model's parts fit together.

The checksum finds accidents. This finds files that were edited, before their arrays reach compiled
loops that check no bounds.
"""

from collections.abc import Hashable
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from eigenfit._auto.background import Background
from eigenfit._auto.maps import TableMap
from eigenfit._auto.members import Member
from eigenfit._auto.model import AutoModel
from eigenfit._auto.novelty import Novelty
from eigenfit._auto.prototypes import Prototypes
from eigenfit._auto.quantiles import Quantiles
from eigenfit._auto.reach import Reach
from eigenfit._auto.repeats import Repeats
from eigenfit._auto.residuals import ANCHORS
from eigenfit._auto.shapley import Explainer
from eigenfit._auto.table import count_codes
from eigenfit._auto.unseen import TypicalLevels
from eigenfit._backends import get_backend
from eigenfit._certify.certificate import certificate_of
from eigenfit._certify.stages import Stages
from eigenfit._columns import TableEncoder
from eigenfit._columns.codings import CategoryCoding, DateCoding, NumberCoding
from eigenfit._columns.lists import SUMMARIES, SummaryCoding, VectorCoding
from eigenfit._columns.projected_text import (
    MOST_COMPONENTS,
    MOST_PROJECTED_TERMS,
    ProjectedTextCoding,
)
from eigenfit._columns.text import MOST_TERMS, TextCoding
from eigenfit._compress.models import Compressed
from eigenfit._compress.network import Network
from eigenfit._estimators.base import Estimator
from eigenfit._estimators.calibration import probabilities
from eigenfit._estimators.kernel_fit import KernelFit
from eigenfit._estimators.process import ProcessModel
from eigenfit._estimators.sparse import SparseModel
from eigenfit._inference.likelihoods import NUMERIC
from eigenfit._input.fingerprint import Fingerprint
from eigenfit._model_file.classes import MOST_DEGREE, TRANSFORMERS
from eigenfit._solvers.nearest.kriging import is_stationary
from eigenfit._solvers.nearest.posterior import NearestPosterior
from eigenfit._solvers.posterior import Posterior, as_linear
from eigenfit._solvers.trend import Trend
from eigenfit._spectral.spectrum import Spectrum
from eigenfit.filters import Filter
from eigenfit.kernels import Basis, Kernel, Linear, Polynomial
from eigenfit.kernels._base import leaves, takes_sparse
from eigenfit.kernels._radial import has_automatic_scale

_CODINGS: dict[str, Any] = {
    "number": NumberCoding,
    "boolean": NumberCoding,
    "duration": NumberCoding,
    "date": DateCoding,
    "category": CategoryCoding,
    "text": TextCoding,
    "list": VectorCoding | SummaryCoding,
    "dropped": type(None),
}


def check_model(model: Any) -> None:
    """Raise a ValueError that names the first part that is missing or does not fit."""
    if not isinstance(model, Estimator):
        raise ValueError("it holds no estimator")
    get_backend("cpu", getattr(model, "n_jobs", None))
    n_columns = _get(model, "n_features_in_", Integral)
    _require(n_columns > 0, "n_features_in_")
    if hasattr(model, "feature_names_in_"):
        names = _get(model, "feature_names_in_", np.ndarray)
        _require(names.shape == (n_columns,) and _all(names, str), "feature_names_in_")

    _require(isinstance(model._fingerprint_, Fingerprint | None), "_fingerprint_")
    one_target = _get(model, "_one_target_", bool)
    if isinstance(model, Stages):
        n_targets = _check_stages(model, n_columns)
    elif isinstance(model, AutoModel):
        n_targets = _check_auto(model, n_columns)
    else:
        n_targets = _check_single(model, n_columns)
    _require(n_targets == 1 if one_target else n_targets > 0, "_one_target_")
    if is_classifier(model):
        classes = _get(model, "classes_", np.ndarray)
        _require(classes.shape == (2 if one_target else n_targets,), "classes_")
        _require(one_target == (len(classes) == 2) and len(classes) > 1, "classes_")
        _require(_all(classes, Hashable), "classes_")
    if isinstance(model, ProcessModel):
        _check_process(model, n_columns, n_targets)
    elif getattr(model, "_quantiles_", None) is not None:
        _check_quantiles(_get(model, "_quantiles_", Quantiles), model._encoder_.width, n_targets)
    elif not is_classifier(model):
        sizes = _floats(model, "_residual_sizes_", None, n_targets)
        _require((sizes >= 0).all(), "_residual_sizes_")
    elif not isinstance(model, Stages):
        probabilities(np.zeros((1, n_targets)), _finite(model, "_slopes_", None))
    if not isinstance(model, Compressed):
        _check_held_out(model, n_targets)
    if isinstance(model, AutoModel):
        _try_one_row(model, n_targets)
    if certificate := certificate_of(model):
        limits = [certificate.bound, certificate.delta, *(certificate.class_bounds or {}).values()]
        _require(all(0 <= limit <= 1 for limit in limits), "certificate_")
        _require(isinstance(certificate._wording_, str), "certificate_")


def _check_held_out(model: Any, n_targets: int) -> None:
    _require(_all(_get(model, "_warnings_", list), str), "_warnings_")
    held_out = _get(model, "_held_out_", dict)
    weights = _finite(held_out, "weights", None)
    _require(weights.any() and weights.min() >= 0, "_held_out_")
    for name in ("predictions", "targets"):
        _floats(held_out, name, len(weights), n_targets)
    records = model._source_records_ or {}
    for name in records:
        n = len(_positions(records, name, 0, 2**31))
        _require(n == len(weights) or not name.startswith("held_out"), "_source_records_")
    if "classes" in records:
        _require(len(records["classes"]) == max(n_targets, 2), "_source_records_")
    if model._held_out_rows_ is not None:
        _floats(model, "_held_out_rows_", None, n_targets)


def _check_stages(model: Any, n_columns: int) -> int:
    """Check a mean of stages, and return its number of targets."""
    stages = _get(model, "estimators_", list)
    _require(abs(_finite(model, "weights_", len(stages)).sum() - 1) < 1e-9, "weights_")
    _get(model, "_n_tested_", Integral)
    for stage in reversed(stages):
        check_model(stage)
        _require(type(stage) is type(stages[-1]), "estimators_")
        _require(is_classifier(stage) == is_classifier(model), "estimators_")
        _require(stage.n_features_in_ == n_columns, "estimators_")
        if is_classifier(model):
            _require(set(stage.classes_) <= set(_get(model, "classes_", np.ndarray)), "classes_")
        else:
            _require(stage._summary().n_targets == stages[-1]._summary().n_targets, "estimators_")
    if not is_classifier(model):
        low, high = _get(model, "_limits_", tuple)
        _require(-np.inf < low < high < np.inf, "_limits_")
    return stages[-1]._summary().n_targets


def _check_single(model: Any, n_columns: int) -> int:
    """Check a spectral, a GP or a sparse model, and return its number of targets."""
    _require(_all(model._column_labels_ or [], float), "_column_labels_")
    if not isinstance(model, SparseModel):
        _require(_get(model, "_fit_", KernelFit).is_single is model._one_target_, "_one_target_")
        return _check_kernel_fit(model._fit_, n_columns)
    _check_path(model)
    if model._one_target_:
        _get(model, "intercept_", float)
    targets = () if model._one_target_ else _finite(model, "intercept_", None).shape
    basis = _get(model, "basis_", object)
    _finite(model, "coef_", *targets, n_columns if basis is None else _width(basis, n_columns))
    return int(np.prod(targets))


def _check_path(fit: Any) -> None:
    _get(fit, "selection_", str)
    _get(fit, "reg_", Real | np.ndarray)
    path = _get(fit, "path_", dict)
    n_regs = len(_floats(path, "reg", None))
    for name in ("score", "effective_dimension", "n_samples"):
        _require(_get(path, name, np.ndarray).shape[:1] == (n_regs,), name)


def _check_kernel_fit(fit: KernelFit, n_columns: int) -> int:
    _check_path(fit)
    _get(fit, "solver_", str)
    _get(fit, "spectrum_", Spectrum)
    _get(fit, "filter_", Filter)._check()
    posterior = _get(fit, "posterior", Posterior)
    trend = _get(posterior, "trend", Trend)
    _require(trend.columns.dtype.kind == "i" and trend.columns.ndim == 1, "trend")
    _require(set(trend.columns) <= set(range(n_columns * bool(len(trend.columns)))), "trend")
    _require(trend.has_constant or not len(trend.columns), "trend")
    _finite(trend, "origin", len(trend.columns))
    _require((_finite(trend, "unit", len(trend.columns)) > 0).all(), "trend")
    n_terms = trend.has_constant + len(trend.columns)
    k = _finite(posterior, "trend_coef", n_terms, None).shape[1]
    units = np.asarray(_get(posterior, "units", float | np.ndarray))
    _require(units.shape in ((), (k,)) and ((units > 0) & (units < 1e150)).all(), "units")

    kernel, centers = _get(posterior, "kernel", Kernel | str), _get(posterior, "centers", object)
    if isinstance(kernel, str):
        _require(kernel == "precomputed", "kernel_")
    else:
        # Checking the kernel takes memory for each column, so an array must vouch for their number.
        if centers is not None:
            _require(centers.shape[1:] == (n_columns,), "centers_")
        elif isinstance(kernel, Basis):
            _width(kernel.transformer, n_columns)
        else:
            _floats(posterior, "slopes", n_columns, k)
        _check_kernel(kernel, n_columns)
    if sparse.issparse(centers):
        _require(takes_sparse(kernel) and centers.dtype == np.float64, "centers_")
        _require(np.isfinite(centers.data).all(), "centers_")
    elif centers is not None:
        _finite(posterior, "centers", None, n_columns)
    m = None if centers is None else centers.shape[0]
    if isinstance(posterior, NearestPosterior):
        _require(isinstance(kernel, Kernel) and is_stationary(kernel), "kernel_")
        _finite(posterior, "trend_root", n_terms, n_terms)
        m = len(_finite(posterior, "residuals", m, k))
        _finite(posterior, "ridges", m, 1)
    else:
        _get(posterior, "allows_float32", bool)
        if centers is None and isinstance(kernel, Basis | str):
            m = n_columns if isinstance(kernel, str) else kernel.n_functions_
        m = len(_finite(posterior, "coef", m, k))
        if posterior.slopes is not None:
            _require(as_linear(kernel), "coef_")
            _finite(posterior, "slopes", n_columns, k)
    _require(m > 0, "centers_")
    if posterior.ridges is not None:
        ridges = _finite(posterior, "ridges", m, None)
        _require(ridges.shape[1] in (1, k) and ridges.min() >= 0, "ridges")
    return k


def _check_process(model: Any, n_columns: int, n_targets: int) -> None:
    ridges = _get(model._fit_.posterior, "ridges", np.ndarray)
    _require(ridges.shape[1] == (n_targets if is_classifier(model) else 1), "ridges")
    _require(0 <= _get(model, "_typical_noise_", float) < np.inf, "_typical_noise_")
    _require(is_classifier(model) or _get(model, "_likelihood_", str) in NUMERIC, "_likelihood_")
    _get(model, "log_marginal_likelihood_value_", float)
    _get(model._fit_.posterior, "kernel", Kernel)


def _check_kernel(kernel: Any, n_columns: int) -> None:
    kernel._check(n_columns)
    _require(not has_automatic_scale(kernel), "length_scale")
    for part, columns in leaves(kernel, np.arange(n_columns)):
        _check_leaf(part, len(columns))


def _check_leaf(kernel: Kernel, n_columns: int) -> None:
    _require(not isinstance(getattr(kernel, "period", 0), str), "period")
    if isinstance(kernel, Polynomial) and kernel.degree > MOST_DEGREE:
        raise ValueError(f"a model file takes polynomials of up to degree {MOST_DEGREE}")
    if isinstance(kernel, Linear) and not isinstance(kernel.origin_, float):
        _floats(kernel, "origin_", n_columns)
    if isinstance(kernel, Basis):
        width = _width(kernel.transformer, n_columns)
        _require(_get(kernel, "n_functions_", Integral) == width, "n_functions_")
        shapes = ((width,), (width, width))
        _require(kernel.penalty is None or np.shape(kernel.penalty) in shapes, "penalty")


def _width(transformer: Any, n_columns: int) -> int:
    _require(isinstance(transformer, TRANSFORMERS), "the basis")
    _require(_get(transformer, "n_features_in_", Integral) == n_columns, "the basis")
    return getattr(transformer, "n_output_features_", None) or transformer.n_features_out_


def _check_auto(model: Any, n_columns: int) -> int:
    """Check a blend or a compressed model, and return its number of targets."""
    n_targets = _get(model, "_n_targets_", Integral)
    _get(model, "validation_error_", Real)
    target = _get(model, "_target_name_", str | list | None)
    if isinstance(target, list):
        _require(len(target) == n_targets > 1 and _all(target, str), "_target_name_")
    for name in ("_weight_name_", "_target_unit_"):
        _require(isinstance(getattr(model, name), str), name)
    _finite(model, "feature_importances_", n_columns)
    encoder = _get(model, "_encoder_", TableEncoder)
    _check_encoder(encoder, n_columns)
    (_check_compressed if isinstance(model, Compressed) else _check_blend)(
        model, encoder, n_targets
    )
    if model._novelty_ is not None:
        _check_novelty(_get(model, "_novelty_", Novelty), encoder.width)
    if model._validation_scores_ is not None:
        scores = _get(model, "_validation_scores_", dict)
        for name in (
            ("error_rate", "log_loss", "auc") if is_classifier(model) else ("rmse", "mae", "r2")
        ):
            _get(scores, name, float)
    if is_classifier(model):
        positions = range(max(n_targets, 2))
        _require(_get(model, "_positive_", int | None) in (None, *positions), "_positive_")
    else:
        _require(_get(model, "likelihood_", str) in NUMERIC, "likelihood_")
        if model._lowest_ is not None:
            _require(np.isin(_floats(model, "_lowest_", n_targets), (0, -np.inf)).all(), "_lowest_")
    return n_targets


def _check_blend(model: Any, encoder: TableEncoder, n_targets: int) -> None:
    for name in ("_baseline_error_", "_n_rows_", "_n_validation_rows_"):
        _get(model, name, Real)
    _require(_all(_get(model, "_notes_", tuple), str), "_notes_")
    for effect in _get(model, "_effects_", list):
        _require(_get(effect, "kind", str) in _CODINGS, "_effects_")
        _get(effect, "name", str)
        means = _floats(effect, "means", len(_get(effect, "values", list | np.ndarray)), None)
        _require(means.shape[1] >= n_targets, "_effects_")
    members = _get(model, "_members_", list)
    _require(len(members) > 0 and _all(members, Member), "_members_")
    for member in members:
        estimator = _get(member, "estimator", Estimator | KernelFit)
        n_seen = member.columns(np.zeros((1, encoder.width))).shape[1]
        if isinstance(estimator, KernelFit):
            _require(_check_kernel_fit(estimator, n_seen) == n_targets, "_members_")
        else:
            check_model(estimator)
            _require(estimator._summary().n_targets == n_targets, "_members_")
            _require(estimator.n_features_in_ == n_seen, "_members_")
        _require(member.weight < np.inf, "_members_")
        if isinstance(member.columns, TableMap):
            _check_categories(member.columns, count_codes(encoder))
    if model._repeats_ is not None:
        keys = _get(repeats := _get(model, "_repeats_", Repeats), "keys", np.ndarray)
        _require(keys.dtype == np.uint64 and keys.ndim == 1 and len(keys), "_repeats_")
        _require((keys[1:] > keys[:-1]).all() and 0 <= repeats.trust <= 1, "_repeats_")
        _finite(repeats, "shifts", len(keys), n_targets)
    if model._typical_levels_ is not None:
        typical = _get(model, "_typical_levels_", TypicalLevels)
        categories = _get(typical, "categories", np.ndarray)
        _require(
            categories.dtype.kind == "i" and categories.shape == (encoder.width,), "categories"
        )
        _require(categories.min() >= -1 and 0 <= categories.max() < encoder.width, "categories")
        _require(len(_finite(typical, "stand_ins", None, encoder.width)), "stand_ins")
        _check_rows(typical.stand_ins, encoder)
    if model._background_ is not None:
        background = _get(model, "_background_", Background)
        weights = _finite(background, "weights", None)
        _require(len(weights) and weights.min() > 0, "_background_")
        _check_rows(_finite(background, "rows", len(weights), encoder.width), encoder)
    if not is_classifier(model) and model._quantiles_ is None:
        _require(len(_get(model, "_noise_", list)) == n_targets, "_noise_")
        for noise in filter(None, model._noise_):
            centers = _floats(noise, "centers", None, members[0].estimator.n_features_in_)
            _require(len(centers) > 0, "_noise_")


def _check_compressed(model: Any, encoder: TableEncoder, n_targets: int) -> None:
    _get(model, "_validation_scores_", dict)
    _get(model, "_novelty_", Novelty)
    _get(_get(model, "compression_", dict), "deviation", float)
    _check_network(_get(model, "_network_", Network), count_codes(encoder), n_targets)

    _finite(explainer := _get(model, "_explainer_", Explainer), "base", n_targets)
    _require(len(explainer.estimates) == 1, "_explainer_")
    [estimate] = explainer.estimates
    walks, players = estimate.walks, np.unique(encoder.sources, return_inverse=True)[1]
    n_walks, d = len(_finite(estimate, "weights", None)), int(players.max()) + 1
    _finite(estimate, "offset", d, n_targets)
    _finite(walks, "scores", n_walks, n_targets)
    _check_rows(_finite(walks, "starts", n_walks, encoder.width), encoder)
    _require(n_walks and abs(estimate.weights.sum() - 1) < 1e-9, "_explainer_")
    _require(walks.players.dtype.kind == walks.turns.dtype.kind == "i", "_explainer_")
    _require(np.array_equal(walks.players, players), "_explainer_")
    _require(np.array_equal(np.sort(walks.turns), np.tile(range(d), (n_walks, 1))), "_explainer_")


def _check_network(network: Network, n_codes: Any, n_targets: int) -> None:
    name, features = "_network_", network.features
    width = features.contrasts.beside(np.zeros((1, len(n_codes)))).shape[1]
    numbers = _positions(features, "numbers", 0, width)
    _require((np.diff(numbers) >= 0).all(), name)
    _finite(features, "middles", len(numbers))
    _require((_finite(features, "slopes", len(numbers)) > 0).all(), name)
    sizes = n_codes[_positions(features, "categories", 0, len(n_codes))]
    _require(sizes.all() and np.array_equal(features.starts, sizes.cumsum() - sizes), name)
    _finite(features, "vectors", int(sizes.sum()), None)
    n_hinges = _finite(network, "hinges", features.width + 1, None).shape[1]
    n_axes = _finite(network, "axes", n_hinges, None).shape[1]
    n_centers = _finite(network, "centers", n_axes, None).shape[1]
    _finite(network, "coef", n_centers + n_hinges + 1, n_targets)
    _finite(network, "level", n_targets)
    _finite(network, "unit", n_targets)


def _check_rows(Z: Any, encoder: TableEncoder) -> None:
    """Encoded rows hold only codes that the encoder can give."""
    n_codes = count_codes(encoder)
    codes = Z[:, n_codes > 0]
    _require(((codes >= 0) & (codes < n_codes[n_codes > 0])).all(), "a row")


def _check_quantiles(quantiles: Quantiles, width: int, n_targets: int) -> None:
    name = "_quantiles_"
    low, high = _floats(quantiles, "support", n_targets, 2).T
    _require(((_floats(quantiles, "lowest", n_targets) <= low) & (low <= high)).all(), name)
    _require((_floats(quantiles, "spreads", n_targets) >= 0).all(), name)
    _require(len(quantiles.residuals) == n_targets and quantiles.n_rows > 0, name)
    for model in quantiles.residuals:
        n_ramps = len(_positions(model.ramps, "columns", -1, width))
        _finite(model.ramps, "starts", n_ramps)
        _require((_finite(model.ramps, "widths", n_ramps) >= 0).all(), name)
        _finite(model, "coef", n_ramps + 1, 1 + len(ANCHORS))
        _finite(model, "limits", 2)
        _require((_finite(model, "gaps", len(ANCHORS) - 1) > 0).all(), name)
        levels = _finite(model, "levels", None)
        _require(len(levels) > 1 and (np.diff([0, *levels, 1]) > 0).all(), name)
        _require((np.diff(_finite(model, "scores", len(levels))) >= 0).all(), name)
        _require(0 <= model.unit < np.inf, name)
    reach = _get(quantiles, "reach", Reach)
    _require((_finite(reach, "low", width) <= _floats(reach, "high", width)).all(), name)
    _require((_finite(reach, "scales", width) >= 0).all() and reach.usual >= 0, name)
    _check_prototypes(reach.prototypes, width)


def _check_novelty(novelty: Novelty, width: int) -> None:
    name, margins = "_novelty_", novelty.margins
    n = len(_positions(margins, "columns", 0, width))
    _require((_finite(margins, "slopes", 2, n) >= 0).all() and len(margins.knots) == n, name)
    for knots in margins.knots:
        values = _finite({name: knots}, name, 2, None)[0]
        _require(len(values) and (np.diff(values) > 0).all(), name)
    _finite(novelty, "typical", 2)
    _require((_finite(novelty, "spreads", 2) > 0).all(), name)
    _require((np.diff(_finite(novelty, "ranks", None)) >= 0).all(), name)
    _check_prototypes(novelty.prototypes, width)


def _check_prototypes(prototypes: Prototypes, width: int) -> None:
    n = len(_positions(prototypes, "columns", 0, width))
    _finite(prototypes, "matrix", n, n)
    _require(_finite(prototypes, "centers", None, n).size, "centers")


def _check_categories(columns: TableMap, n_codes: Any) -> None:
    """Every code that the encoder can give has a length of its own."""
    for term in columns.terms:
        sizes = n_codes[term.categories]
        _require(sizes.all() and np.array_equal(term.starts, sizes.cumsum() - sizes), "_members_")
        _require((_finite(term, "lengths", int(sizes.sum())) >= 0).all(), "_members_")


def _check_encoder(encoder: TableEncoder, n_columns: int) -> None:
    _require(len(encoder.columns) == n_columns, "_encoder_")
    stop = 0
    for column in encoder.columns:
        coding, name = column.coding, f"the coding of {column.name!r}"
        _require(isinstance(coding, _CODINGS.get(column.kind, ())), name)
        if isinstance(coding, CategoryCoding):
            ranks = sorted([*coding.levels.values(), *coding.variants.values()])
            _require(ranks == list(range(len(ranks))), name)
            _require(0 <= coding.n_indicators <= len(ranks), name)
            if coding.target_means:
                _floats(coding.target_means, "means", None, len(ranks) + 1, None)
            if coding.scores is not None:
                _finite(coding, "scores", len(ranks) + 1)
            _require(0 <= coding.n_signs <= 1024, name)
        elif isinstance(coding, ProjectedTextCoding):
            n_terms, k = len(coding.terms), len(_finite(coding, "mean", None))
            _require(len(set(coding.terms)) == n_terms <= MOST_PROJECTED_TERMS, name)
            _require(0 < k <= MOST_COMPONENTS and 0 < coding.spread < np.inf, name)
            _require(coding.components.shape == (n_terms, k), name)
            _require(coding.components.dtype == np.float16, name)
            _require(np.isfinite(coding.components).all(), name)
        elif isinstance(coding, TextCoding):
            n_terms, k = len(coding.terms), len(_finite(coding, "scales", None))
            _require(len(set(coding.terms)) == n_terms <= k <= MOST_TERMS, name)
            counts = _get(coding, "n_sources", np.ndarray)
            _require(counts.shape == (n_terms,) and (np.diff(counts) <= 0).all(), name)
        elif isinstance(coding, VectorCoding):
            _require(len(_finite(coding, "scales", len(_finite(coding, "mean", None)))), name)
        elif isinstance(coding, SummaryCoding):
            _require(len(coding.parts) == len(SUMMARIES), name)
        start, stop = stop, stop + (coding.width if coding else 0)
        _require((column.start, column.stop) == (start, stop), name)


def _try_one_row(model: Any, n_targets: int) -> None:
    """NumPy checks the remaining shapes as it predicts for a row of missing values."""
    row = np.full((1, model.n_features_in_), None)
    with np.errstate(all="ignore"):
        if is_classifier(model):
            _require(model.predict_proba(row).shape == (1, len(model.classes_)), "_slopes_")
        else:
            _require(model.predict_interval(row).size == 2 * n_targets, "_members_")


def _get(owner: Any, name: str, kind: Any) -> Any:
    fields = owner if isinstance(owner, dict) else getattr(owner, "__dict__", {})
    if name not in fields:
        raise ValueError(f"the model lacks {name}")
    _require(isinstance(fields[name], kind), name)
    return fields[name]


def _floats(owner: Any, name: str, *shape: int | None) -> Any:
    """An array of this shape, in which None stands for any length."""
    array = _get(owner, name, np.ndarray)
    _require(array.dtype in (np.float32, np.float64) and array.ndim == len(shape), name)
    _require(all(n in (None, found) for n, found in zip(shape, array.shape, strict=True)), name)
    return array


def _finite(owner: Any, name: str, *shape: int | None) -> Any:
    array = _floats(owner, name, *shape)
    _require(np.isfinite(array).all(), name)
    return array


def _positions(owner: Any, name: str, start: int, stop: int) -> Any:
    array = _get(owner, name, np.ndarray)
    _require(array.dtype.kind == "i" and array.ndim == 1, name)
    _require(((start <= array) & (array < stop)).all(), name)
    return array


def _all(items: Any, kind: type) -> bool:
    return all(isinstance(item, kind) for item in items)


def _require(condition: Any, name: str) -> None:
    if not condition:
        raise ValueError(f"{name} does not fit the rest of the model")
