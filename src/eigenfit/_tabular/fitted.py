"""What a subclass of `TableFit` returns."""

from abc import ABC, abstractmethod

from eigenfit._common import Array
from eigenfit._estimators.predictor import Function
from eigenfit._estimators.training_set import Observations
from eigenfit._inference.likelihoods import NUMERIC
from eigenfit._input.batch import Batch
from eigenfit._input.sources import Source


class FittedFunction(ABC):
    """A function that was fitted on encoded rows, which may be a sample of a stream.

    Attributes
    ----------
    held_out : Observations
        Of those rows, each predicted without itself and its group.
    is_validation : ndarray of bool
        Which held-out rows also had no part in choosing the function's form.
    likelihood : str or None
        The name of the one that ran, for a numeric target.
    near_copies : ndarray or None
        Labels of all rows, if some were held out together though no groups were given.
    """

    function: Function
    held_out: Observations
    is_validation: Array
    likelihood: str | None
    near_copies: Array | None = None

    @abstractmethod
    def __call__(self, Z: Array) -> Array:
        """The scores (n, k) of encoded rows."""

    @property
    def power(self) -> float:
        """That of the mean, to which the target's variance is proportional. 0 for classes."""
        return NUMERIC[self.likelihood].power if self.likelihood else 0.0

    @property
    def warnings(self) -> list[str]:
        return []

    @abstractmethod
    def rescale(self, factor: float) -> None:
        """Multiply the predictions of a numeric target from now on. `held_out` is not touched."""

    @abstractmethod
    def refit(self, source: Source) -> None:
        """Give the function all encoded rows of the stream."""

    @abstractmethod
    def hold_out(self, sample: Batch, positions: Array) -> None:
        """Take these rows, which `refit` went without, for `held_out` and for validation."""
