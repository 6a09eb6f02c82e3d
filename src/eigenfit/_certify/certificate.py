"""What `certify` returns."""

from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Context, Decimal
from typing import Annotated, Any

from eigenfit._certify.draws import Draws
from eigenfit._state import SHARE, Fields, Stored


@dataclass(frozen=True, eq=False, kw_only=True)
class Certificate(Stored):
    """A fitted estimator and a bound on its risk. Print it for the claim and its assumptions.

    `certify` makes it. One of eigenfit's estimators also carries it, as ``certificate_``, into its
    file and its report, until it is fitted again.

    Attributes
    ----------
    estimator : estimator
        The fitted model that the bound covers. A refit is not covered.
    bound : float
        At most 1. A limit on the expected loss on a new row or, with groups, on the expected mean
        loss within a new group.
    metric : {"auto", "class_error", "brier"}
        "auto" is the error rate or, for regression, ``min(1, ((prediction - y) / (high - low)) **
        2)``. "class_error" is the error rate within the worst class. "brier" is half the squared
        distance of ``predict_proba`` from the true class's indicator.
    class_bounds : dict or None
        For "class_error", a limit on the error rate within each class. They hold together.
    n_certified : int or None
        The independent draws that the bound rests on: rows, sets of copies or groups. None if a
        stored certificate does not say.
    gibbs_bound : float or None
        For "pac_bayes", a limit on the error rate of the randomised classifier that draws a new
        function from the posterior for each row. It does not cover ``predict``.
    vacuous : bool
        True if `bound` is 1, and so says nothing.
    delta : float
        The chance, over the draw of the rows, that the bounds are wrong.
    method : str

    Examples
    --------
    >>> from eigenfit import SpectralClassifier, certify
    >>> X, y = [[-1], [1]] * 100, ["left", "right"] * 100
    >>> certificate = certify(SpectralClassifier("linear"), X, y)
    >>> round(certificate.bound, 3), certificate.delta, certificate.vacuous
    (0.049, 0.05, False)
    >>> certificate.estimator.predict([[1]]).tolist()
    ['right']
    """

    estimator: Any = field(repr=False)
    bound: Annotated[float, SHARE]
    gibbs_bound: float | None
    delta: Annotated[float, SHARE]
    method: str
    metric: str = "auto"
    n_certified: int | None = None
    class_bounds: dict[Any, Annotated[float, SHARE]] | None = None
    _wording_: str = field(default="", init=False, repr=False)

    @property
    def vacuous(self) -> bool:
        return self.bound >= 1

    def __str__(self) -> str:
        return self._wording_ or repr(self)

    def _for_file(self) -> Fields:
        return vars(self) | {"estimator": None}  # That is the model which holds it.


def certificate_of(model: Any) -> Certificate | None:
    """The one that covers this very model. A user may have a note under the same name."""
    certificate = vars(model).get("certificate_")
    is_valid = isinstance(certificate, Certificate) and certificate.estimator is model
    return certificate if is_valid else None


@dataclass(frozen=True)
class Claim:
    """What a method has shown: a sentence of evidence, and its own assumptions as clauses."""

    estimator: Any
    bound: float
    n_certified: int
    evidence: str
    assumptions: tuple[str, ...] = ()
    metric: str = "auto"
    risk: str = "error rate"  # what "auto" stands for
    gibbs_bound: float | None = None
    class_bounds: dict[Any, float] | None = None

    def certificate(self, method: str, delta: float, draws: Draws) -> Certificate:
        certificate = Certificate(
            estimator=self.estimator,
            bound=min(float(self.bound), 1.0),
            gibbs_bound=self.gibbs_bound,
            delta=delta,
            method=method,
            metric=self.metric,
            n_certified=self.n_certified,
            class_bounds=self.class_bounds,
        )
        warnings = (f"Warning: {doubt}" for doubt in draws.doubts)
        sentences = [
            self._headline(certificate, draws),
            self.evidence,
            self._premises(draws),
            *warnings,
        ]
        vars(certificate)["_wording_"] = " ".join(sentences)
        return certificate

    def _headline(self, certificate: Certificate, draws: Draws) -> str:
        confidence = (100 - 100 * Decimal(str(certificate.delta))).normalize()
        risk = {
            "auto": f"{self.risk} of this estimator's predict",
            "class_error": "error rate of this estimator's predict within each class",
            "brier": "Brier score of this estimator's predict_proba",
        }[self.metric]
        new = "averaged over new groups" if draws.kind == "groups" else f"on new {draws.noun}s"
        verdict = ", which is vacuous: it says nothing." if certificate.vacuous else "."
        return (
            f"With {confidence:f}% confidence, the {risk} {new} is at most "
            f"{rounded_up(certificate.bound)}{verdict}"
        )

    def _premises(self, draws: Draws) -> str:
        counting = {
            "rows": "",
            "copies": f"The {len(draws.labels):,} rows form {len(draws):,} sets of copies or near "
            "copies, each of which was kept together and counts once. ",
            "groups": "Each group counts once, whatever its size. ",
        }[draws.kind]
        *most, last = (
            f"the {draws.noun}s are independent draws from the same distribution as new "
            f"{draws.noun}s",
            "they played no part in earlier preprocessing or in choosing the estimator",
            *self.assumptions,
        )
        assumed = "".join(f"that {assumption}, " for assumption in most)
        return f"{counting}This assumes {assumed}and that {last}."


def rounded_up(limit: float) -> str:
    """Three digits that are still an upper limit."""
    return f"{float(Context(3, ROUND_CEILING).create_decimal(str(float(limit)))):g}"
