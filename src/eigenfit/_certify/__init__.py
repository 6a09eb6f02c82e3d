"""Fitting a model together with a bound on its risk."""

import warnings
from dataclasses import replace
from typing import Any

from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from eigenfit._certify import options
from eigenfit._certify.certificate import Certificate
from eigenfit._certify.dependence import find_draws
from eigenfit._certify.entropy import certify_entropy
from eigenfit._certify.holdout import certify_fitted, certify_holdout
from eigenfit._certify.losses import checked_limits
from eigenfit._certify.overlap import find_overlap
from eigenfit._certify.pac_bayes import certify_pac_bayes
from eigenfit._certify.progressive import certify_progressive
from eigenfit._common import check_flag
from eigenfit._estimators.base import Estimator
from eigenfit._estimators.frames import FrameCoding, FrameModel
from eigenfit._estimators.model import Model
from eigenfit._input.checks import as_seed, check_rows, on_host, require_target
from eigenfit.theory._assumptions import check_delta

__all__ = ["Certificate", "certify"]


def certify(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    method: str = "holdout",
    delta: float = 0.05,
    y_range: tuple[float, float] | None = None,
    random_state: Any = 0,
    prefit: bool = False,
    groups: Any = None,
    test_size: float = options.TEST_SIZE,
    metric: str = "auto",
) -> Certificate:
    """Fit a clone of an estimator, or take a fitted one, and bound its risk on new rows.

    The rows, or their groups, must be independent draws from the distribution that new ones will
    come from. Pass them raw, with any preprocessing in a ``Pipeline``: whatever was learnt from
    them beforehand voids the bound, and so does keeping the best of several certificates. Copies
    and near copies of a row are kept together, and count once.

    Parameters
    ----------
    estimator : estimator or Pipeline
        Any classifier or regressor for "holdout" and "progressive". For the other methods a
        `SpectralClassifier`, `SparseBasisClassifier`, ``SVC`` or ``NuSVC``, with two classes. It
        is not changed.
    X : array-like or data frame of shape (m, d)
    y : array-like of shape (m,), or (m, k) for a regression with k targets
    method : {"holdout", "progressive", "pac_bayes", "entropy"}, default="holdout"
        "holdout" fits on some rows and tests on the rest. "progressive" fits six stages on 40% to
        90% of the rows, tests each on the next 10%, and covers their mean; it is the tightest for
        regression and the Brier score. The others learn preprocessing from 10%, and both fit and
        certify on the rest. "pac_bayes" settles a `SpectralClassifier`'s "auto" values by
        minimising its bound. "entropy" is Theorem 1 of Smola et al., which allows no training
        error and is usually vacuous.
    delta : float, default=0.05
        The chance, over the draw of the rows, that the bound is wrong.
    y_range : (low, high), default=None
        Required for regression: limits on y that are known without looking at the data.
    random_state : int, RandomState or None, default=0
        Seeds the split.
    prefit : bool, default=False
        For "holdout": the estimator is fitted already, and a copy of it is tested on these rows.
        Rows and groups that one of eigenfit's models was fitted on do not count. A
        ``FrozenEstimator`` implies it.
    groups : array-like of shape (m,), default=None
        Rows of one group, such as a patient, stay together. The bound is then on the mean loss
        within a new group, averaged over groups.
    test_size : float or int, default=0.3
        For "holdout": the share or the number of the rows, or groups, to test on.
    metric : {"auto", "class_error", "brier"}, default="auto"
        "auto" is a classifier's error rate, or a regression's squared error as a share of
        ``(high - low) ** 2``. "class_error" bounds the error rate within every class at once, by
        "holdout". "brier" is the Brier score of ``predict_proba``. It is the only one that
        "progressive" can bound for a classifier, so there "auto" becomes "brier".

    Returns
    -------
    Certificate

    Raises
    ------
    ValueError
        Where an assumption of the method is seen to fail, or no row is known to be new to the
        model.

    Warns
    -----
    UserWarning
        Where the rows look dependent, as when they are in order of date.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from eigenfit import SpectralClassifier, certify
    >>> certificate = certify(SpectralClassifier(), *load_breast_cancer(return_X_y=True))
    >>> certificate.bound < 0.1
    True
    """
    check_flag("prefit", prefit)
    prefit = bool(prefit) or isinstance(estimator, FrozenEstimator)
    options.check_method(method, prefit, test_size)
    check_delta(delta)
    if prefit:
        check_is_fitted(estimator, msg="This %(name)s is not fitted. Fit it, or leave prefit out.")
    else:
        estimator = clone(estimator)
    require_target(estimator, y)
    X, y = on_host(X), on_host(y)
    options.check_data(X, y)
    metric = options.checked_metric(estimator, metric, method, y, y_range)
    by_margin = method in options.MARGIN_METHODS
    takes_numbers = isinstance(estimator, Model) and not (
        isinstance(estimator, FrameModel) and FrameCoding.of(X)
    )
    if takes_numbers or (by_margin and not isinstance(estimator, Pipeline)):
        # Check before the split, so that errors name rows by their positions in X.
        check_rows(BaseEstimator(), X, reset=True, keep_sparse=True)
    options.check_splitters(estimator, method, prefit, groups is not None)
    if prefit:
        options.check_known_labels(estimator, y)
    limits = None if by_margin or is_classifier(estimator) else checked_limits(y, y_range)

    delta = float(delta)
    draws = find_draws(estimator, X, y, groups, as_seed(random_state))
    if prefit:
        overlap = find_overlap(estimator, draws, delta)
        for message in overlap.doubts:
            warnings.warn(message, UserWarning, stacklevel=2)
        draws = replace(draws, doubts=draws.doubts + overlap.doubts)
        claim = certify_fitted(estimator, draws, delta, metric, limits, overlap)
    elif method == "holdout":
        claim = certify_holdout(estimator, draws, delta, metric, limits, test_size)
    elif method == "progressive":
        claim = certify_progressive(estimator, draws, delta, limits)
    else:
        certify_margin = certify_pac_bayes if method == "pac_bayes" else certify_entropy
        claim = certify_margin(estimator, *draws.one_row_of_each(), delta, draws.seed)
    certificate = claim.certificate(method, delta, draws)
    # Another library's refit would leave a stale certificate.
    if isinstance(claim.estimator, Estimator):
        claim.estimator.__dict__["certificate_"] = certificate
    return certificate
