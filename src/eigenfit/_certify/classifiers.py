"""What the margin bounds need to know about each kind of classifier."""

from abc import ABC, abstractmethod
from copy import copy
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.svm import SVC, NuSVC

from eigenfit._backends import CpuBackend
from eigenfit._certify.space import Space
from eigenfit._common import Array
from eigenfit._estimators.sparse import SparseBasisClassifier, as_basis, columns_of
from eigenfit._estimators.spectral import SpectralClassifier
from eigenfit.kernels import RBF, Basis, Kernel, Linear, Polynomial, Sigmoid
from eigenfit.kernels._names import as_kernel


class Classifier(ABC):
    """A classifier ``sign(f + b)`` with f in a kernel's space.

    Both bounds hold for all functions of a space at once. So only the space must be fixed in
    advance: reg, the filter, the solver and Nyström centres may all depend on the certified rows.
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator
        self.has_intercept = bool(getattr(estimator, "fit_intercept", True))

    @abstractmethod
    def kernel(self, X_aside: Array, signs_aside: Array) -> Kernel:
        """The kernel, with all but an automatic length scale learnt from these rows."""

    @abstractmethod
    def confine(self, space: Space) -> None:
        """Set the estimator's parameters so that any fit lies in the space."""

    @abstractmethod
    def norm(self, space: Space, X: Array) -> float:
        """The norm in the space of the function that was fitted on X, intercept included."""


class Spectral(Classifier):
    def kernel(self, X_aside: Array, signs_aside: Array) -> Kernel:
        return _learnt(as_kernel(self.estimator.kernel), X_aside, signs_aside)

    def confine(self, space: Space) -> None:
        # A basis keeps its own intercept, since a sum of kernels would need an m x m matrix.
        if isinstance(space.kernel, Basis) or not space.offset:
            self.estimator.set_params(kernel=space.kernel)
        else:
            self.estimator.set_params(kernel=space.kernel + space.offset**2, fit_intercept=False)

    def norm(self, space: Space, X: Array) -> float:
        fitted = self.estimator
        if not isinstance(space.kernel, Basis):
            return _kernel_norm(fitted.kernel_, fitted.centers_, fitted.dual_coef_)
        factor = space.kernel._penalty_factor(len(fitted.coef_))
        coef = fitted.coef_ if factor is None else fitted.coef_ @ factor
        return float(np.hypot(np.linalg.norm(coef), space.intercept_coef(fitted.intercept_)))


class Sparse(Classifier):
    def kernel(self, X_aside: Array, signs_aside: Array) -> Kernel:
        return _learnt(as_basis(self.estimator.basis), X_aside, signs_aside)

    def confine(self, space: Space) -> None:
        assert isinstance(space.kernel, Basis)
        if self.estimator.basis is not None:
            self.estimator.set_params(basis=space.kernel.transformer)

    def coef(self, space: Space) -> Array:
        """The coefficients of the basis and of the constant feature."""
        return np.append(self.estimator.coef_, space.intercept_coef(self.estimator.intercept_))

    def norm(self, space: Space, X: Array) -> float:
        return float(np.linalg.norm(self.coef(space)))


class SupportVectors(Classifier):
    def kernel(self, X_aside: Array, signs_aside: Array) -> Kernel:
        svc, d = self.estimator, X_aside.shape[1]
        if callable(svc.kernel):
            return as_kernel(svc.kernel)
        rules = {"scale": 1 / (d * X_aside.var() or 1), "auto": 1 / d}
        svc.set_params(gamma=float(rules.get(svc.gamma, svc.gamma)))
        kernels = {
            "linear": Linear(),
            "rbf": RBF((2 * svc.gamma) ** -0.5 if svc.gamma > 0 else np.inf),
            "poly": Polynomial(svc.degree, svc.gamma, svc.coef0),
            "sigmoid": Sigmoid(svc.gamma, svc.coef0),
        }
        if svc.kernel not in kernels:
            raise ValueError(f"An SVC's kernel must be one of {list(kernels)}; got {svc.kernel!r}.")
        return kernels[svc.kernel]

    def confine(self, space: Space) -> None:
        """Nothing to do: gamma is already a number, and no other parameter depends on the rows."""

    def norm(self, space: Space, X: Array) -> float:
        svc = self.estimator
        coef = svc.dual_coef_.toarray() if sparse.issparse(svc.dual_coef_) else svc.dual_coef_
        norm = _kernel_norm(space.kernel, X[svc.support_], coef[0])
        return float(np.hypot(norm, space.intercept_coef(svc.intercept_[0])))


def as_classifier(estimator: Any, method: str) -> Classifier:
    """Wrap a classifier, or say why the method cannot cover it."""
    kinds: dict[type, Any] = {
        SpectralClassifier: Spectral,
        SparseBasisClassifier: Sparse,
        SVC: SupportVectors,
        NuSVC: SupportVectors,
    }
    # Subclasses are refused, since they may override predict.
    if type(estimator) not in kinds:
        raise ValueError(
            f"method={method!r} covers binary classifiers that are one kernel expansion "
            f"(SpectralClassifier, SparseBasisClassifier, SVC, NuSVC), and "
            f"{type(estimator).__name__} is not one. Use method='holdout'."
        )
    if estimator.class_weight is not None:
        raise ValueError(
            f"method={method!r} counts every row alike, against class_weight. Leave it out, or use "
            "method='holdout' for a bound on the unweighted error rate."
        )
    if getattr(estimator, "kernel", None) == "precomputed":
        raise ValueError(
            f"method={method!r} needs a positive semidefinite kernel that is fixed before the rows "
            "are seen, which a precomputed matrix cannot show. Pass the kernel as a function "
            "k(X, Z), or use method='holdout'."
        )
    return kinds[type(estimator)](estimator)


def _learnt(kernel: Kernel, X: Array, signs: Array) -> Kernel:
    kernel._check(X.shape[1])
    return kernel._fit(columns_of(X, signs[:, None]))._map(_frozen)


def _frozen(leaf: Kernel, _: None) -> Kernel:
    """Replace a fitted transformer by a plain function, which a later fit cannot change."""
    if isinstance(leaf, Basis):
        leaf = copy(leaf)
        leaf.transformer = getattr(leaf.transformer, "transform", leaf.transformer)
    return leaf


def _kernel_norm(kernel: Kernel, centers: Array, coef: Array) -> float:
    if isinstance(kernel, Linear):
        return float(np.linalg.norm(coef @ centers))
    # Large coefficients of opposite signs cancel, so allow for what rounding may have taken.
    rounding = np.finfo(float).eps * (np.abs(coef) @ np.sqrt(kernel._diagonal(centers))) ** 2
    values = kernel._tiles(centers, CpuBackend(), np.float64).times(centers, coef[:, None])
    return float(np.sqrt(max(coef @ values[:, 0], 0) + rounding))
