"""Theorem 1 of Smola, Shawe-Taylor, Schölkopf and Williamson, for a fitted classifier."""

from typing import Any

import numpy as np

from eigenfit._certify.certificate import Claim, rounded_up
from eigenfit._certify.classifiers import Sparse, SupportVectors
from eigenfit._certify.space import Space
from eigenfit._certify.split import CertifiedSplit
from eigenfit._estimators.spectral import SpectralClassifier
from eigenfit._spectral.spectrum import Spectrum
from eigenfit.kernels import Kernel
from eigenfit.kernels._radial import has_automatic_scale, with_scale
from eigenfit.theory import capacity, margin_bound


def certify_entropy(estimator: Any, X: Any, y: Any, delta: float, seed: int) -> Claim:
    split = CertifiedSplit(estimator, X, y, "entropy", seed)
    classifier, m = split.classifier, len(split.X)
    space = Space.of(_settled_kernel(split), classifier.has_intercept, split.X_aside)
    # The estimator's spectrum_ is not used: it may be centred, sampled or based on merged rows.
    spectrum = Spectrum(space.decompose(split.X)[0], m)
    margins = split.fit(space)
    if n_errors := int((margins <= 0).sum()):
        remedy = "a larger C" if isinstance(classifier, SupportVectors) else "a smaller reg"
        raise ValueError(
            f"Theorem 1 allows no training error, and the fit errs on {n_errors:,} of {m:,} rows. "
            f"Use method='holdout' or 'pac_bayes', or {remedy} if the classes can be separated."
        )
    margin = float(margins.min())
    if isinstance(classifier, Sparse):
        coef = classifier.coef(space)
        U = capacity(spectrum, margin, radius=np.abs(coef).sum(), ball="l1", n_basis=len(coef))
    else:
        U = capacity(spectrum, margin, radius=classifier.norm(space, split.X))
    bound = margin_bound(m, U, delta)
    outcome = f"gives {rounded_up(bound)}" if m >= U else "gives no limit"
    evidence = (
        f"The entropy bound of Smola et al., partly reconstructed from a damaged scan, {outcome} "
        f"for a capacity of {U:,} and no error on {split.rows_used}."
    )
    return Claim(split.estimator, bound, m, evidence, split.assumptions)


def _settled_kernel(split: CertifiedSplit) -> Kernel:
    """An automatic length scale is searched on the rows that are set aside."""
    kernel, X, signs = split.kernel, split.X_aside, split.signs_aside
    if not has_automatic_scale(kernel):
        return kernel
    if abs(signs.sum()) == len(signs) or not np.ptp(X, axis=0).any():
        return with_scale(kernel, X.std(axis=0), 1)
    return SpectralClassifier(kernel, fit_intercept=False).fit(X, signs).kernel_
