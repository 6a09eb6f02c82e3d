"""Gaussian process classification."""

from typing import Any

from numpy.typing import ArrayLike
from scipy.special import expit, softmax

from eigenfit._backends import Backend
from eigenfit._common import Array
from eigenfit._estimators.process import ProcessModel
from eigenfit._estimators.process_fit import describe_process
from eigenfit._estimators.tasks import Classification
from eigenfit._estimators.training_set import TrainingSet
from eigenfit._inference.few_rows import with_relearnt_held_out
from eigenfit._inference.likelihoods import Likelihood, Logistic, Softmax
from eigenfit._input.targets import Targets
from eigenfit._solvers.problem import HeldOut
from eigenfit.kernels import Kernel


class GPClassifier(ProcessModel, Classification):
    """Gaussian process classification, by expectation propagation.

    Two classes have a logistic likelihood and one latent function. More have a softmax and one
    each, with one kernel for all. It takes the parameters of `GPRegressor` but `likelihood` and
    `noise`, and has its attributes. A `sample_weight` counts observations, so its size matters.

    Parameters
    ----------
    class_weight : dict or "balanced", default=None
        Multiplies the rows' weights by class. The probabilities follow the weighted classes.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    held_out_predictions_ : ndarray of shape (m, n_classes)

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from eigenfit import GPClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> GPClassifier().fit(X[::5], y[::5]).predict_proba(X[:5]).shape
    (5, 3)
    """

    def __init__(
        self,
        kernel: Any = "auto",
        *,
        class_weight: Any = None,
        trend: Any = "constant",
        centers: ArrayLike | str = "auto",
        device: str = "cpu",
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.class_weight = class_weight
        self.trend = trend
        self.centers = centers
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def decision_function(self, X: ArrayLike) -> Array:
        """The log odds (n,) of ``classes_[1]``, or the log probabilities (n, k) of more classes."""
        return super().decision_function(X)

    def predict_proba(self, X: ArrayLike) -> Array:
        """Probabilities (n, n_classes), averaged over the posterior."""
        return super().predict_proba(X)

    def _likelihood(self) -> Likelihood:
        return Logistic() if self._one_target_ else Softmax()

    def _probabilities(self, scores: Array) -> Array:
        return expit(scores * [-1, 1]) if self._one_target_ else softmax(scores, axis=1)

    def _fit_training_set(
        self, training: TrainingSet, kernel: Kernel, targets: Targets, backend: Backend
    ) -> HeldOut:
        task, fit = self._setup(training, kernel, backend).fit(training, self._likelihood())
        fit = with_relearnt_held_out(task, fit)
        described = describe_process(fit, task, training, targets.is_single)
        assert fit.learner
        self._keep(described, fit.process.group_variance, [fit.learner])
        self.noise_ = None
        return HeldOut(fit.held_out, fit.held_out.Y - fit.held_out_scores)

    def _for_file(self) -> dict[str, Any]:
        """Predictions depend on the variance, for which even a linear model needs its rows."""
        return dict(vars(self))

    def _scores(self, X: Any) -> Array:
        X = self._checked_rows(X)
        return self._likelihood().scores(*self._marginals(X))
