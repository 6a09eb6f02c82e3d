"""scikit-learn's kernels, rewritten as ours so that their hyperparameters can be learnt.

A fixed hyperparameter stays, and bounds hold. The default bounds are no choice of the user's and
would tie the fit to a unit, so they are dropped. The values given are one start among several.
"""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.gaussian_process import kernels as scikit

from eigenfit._common import Array
from eigenfit.kernels import RBF, Kernel, Matern
from eigenfit.kernels._base import UNKNOWN_STD, Amplitude, Constant, FunctionKernel, Product, Sum
from eigenfit.kernels._learnable import Learnable
from eigenfit.kernels._radial import COLUMN_STD, Radial, rescaled

_DEFAULT_BOUNDS = (1e-5, 1e5)


class ScikitLeaf(Kernel):
    """A kernel that we have no equal of, with its free hyperparameters as attributes."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def __call__(self, X: ArrayLike, Z: ArrayLike | None = None) -> Array:
        return self._with_values()(X, X if Z is None else Z)

    def _with_values(self) -> Any:
        values = {name: value for name, value in vars(self).items() if name != "function"}
        return deepcopy(self.function).set_params(**values)

    def _as_learnt(self) -> Kernel:
        fixed = {f"{each.name}_bounds": "fixed" for each in self.function.hyperparameters}
        function = self._with_values()
        known = function.get_params()
        return FunctionKernel(function.set_params(**{n: fixed[n] for n in fixed if n in known}))


class Translation:
    """A kernel in which scikit-learn's parts are replaced.

    Attributes
    ----------
    kernel : Kernel
    white : WhiteKernel or None
        A term that was left out, since it stands for the process's noise.
    """

    def __init__(self, kernel: Kernel) -> None:
        self.white: Any = None
        self._originals: dict[int, tuple[Kernel, Any]] = {}
        self.kernel = kernel._map(self._leaf)

    def _leaf(self, leaf: Kernel, _: None) -> Kernel:
        if type(leaf) is FunctionKernel and isinstance(leaf.function, scikit.Kernel):
            return self._translated(leaf.function)
        return leaf

    def _translated(self, original: Any) -> Kernel:
        kind = type(original)
        if kind is scikit.Sum and self.white is None:
            for term, rest in ((original.k1, original.k2), (original.k2, original.k1)):
                if type(term) is scikit.WhiteKernel:
                    self.white = term
                    return self._translated(rest)
        if kind in (scikit.Sum, scikit.Product):
            join = Sum if kind is scikit.Sum else Product
            return join(self._translated(original.k1), self._translated(original.k2))
        leaf: Kernel
        if kind is scikit.ConstantKernel:
            is_fixed = original.hyperparameter_constant_value.fixed
            leaf = Constant(original.constant_value) if is_fixed else Amplitude(1.0)
        elif kind is scikit.RBF or (kind is scikit.Matern and original.nu == np.inf):
            leaf = RBF(_value(original, "length_scale"))
        elif kind is scikit.Matern and original.nu in (0.5, 1.5, 2.5):
            leaf = Matern(_value(original, "length_scale"), original.nu)
        elif kind is scikit.WhiteKernel:  # Between two sets of rows it is 0.
            leaf = FunctionKernel(original)
        else:
            leaf = ScikitLeaf(original)
        self._originals[id(leaf)] = leaf, original
        return leaf

    def learnables(self, leaf: Kernel, spread: Array) -> list[Learnable]:
        """Those of any leaf of `kernel` but an amplitude."""
        if id(leaf) not in self._originals or not isinstance(leaf, Radial | ScikitLeaf):
            return list(leaf._learnables(spread))
        original = self._originals[id(leaf)][1]
        leaf._check(len(spread))
        learnables = []
        for hyperparameter in (each for each in original.hyperparameters if not each.fixed):
            name, size = hyperparameter.name, hyperparameter.n_elements
            if isinstance(leaf, Radial):
                (learnable,) = rescaled(leaf, "auto" if size > 1 else "shared")._learnables(spread)
            else:
                start, separate_std = (np.zeros(size), COLUMN_STD) if size > 1 else (0.0, 0.0)
                learnable = Learnable(name, start, UNKNOWN_STD, separate_std, distance_power=None)
            learnables.append(_as_specified(learnable, original, name))
        return learnables

    def amplitude(self, leaf: Kernel, learnable: Learnable) -> Learnable:
        if id(leaf) not in self._originals:
            return learnable
        return _as_specified(learnable, self._originals[id(leaf)][1], "constant_value")

    def noise(self, learnable: Learnable) -> Learnable:
        return _as_specified(learnable, self.white, "noise_level") if self.white else learnable


def _value(original: Any, name: str) -> Any:
    value = np.squeeze(original.get_params()[name]).astype(np.float64)
    return value if value.ndim else float(value)


def _as_specified(learnable: Learnable, original: Any, name: str) -> Learnable:
    """With the user's value and bounds. A fixed value is both of its bounds."""
    (hyperparameter,) = (each for each in original.hyperparameters if each.name == name)
    with np.errstate(divide="ignore"):  # A bound, or the offset of a dot product, may be 0.
        given = np.maximum(np.log(_value(original, name)), -30)
        if hyperparameter.fixed:
            return replace(learnable, bounds=(given, given))
        bounds = np.log(hyperparameter.bounds).T.reshape(2, *np.shape(given))
    if (hyperparameter.bounds == _DEFAULT_BOUNDS).all():
        # A value of 1 is the default, which says nothing about an amplitude or the noise.
        says_nothing = learnable.name in ("value", "noise") and given == 0
        return learnable if says_nothing else replace(learnable, given=given)
    return replace(learnable, given=given, bounds=(bounds[0], bounds[1]))
