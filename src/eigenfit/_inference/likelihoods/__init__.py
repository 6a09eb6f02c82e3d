"""How a target depends on the latent functions of a Gaussian process. One likelihood a file."""

from eigenfit._inference.likelihoods.base import Likelihood, Numeric
from eigenfit._inference.likelihoods.gamma import Gamma
from eigenfit._inference.likelihoods.gaussian import Gaussian
from eigenfit._inference.likelihoods.logistic import Logistic
from eigenfit._inference.likelihoods.lognormal import Lognormal
from eigenfit._inference.likelihoods.negative_binomial import NegativeBinomial
from eigenfit._inference.likelihoods.poisson import Poisson
from eigenfit._inference.likelihoods.softmax import Softmax
from eigenfit._inference.likelihoods.student import Student
from eigenfit._inference.likelihoods.tweedie import Tweedie

NUMERIC: dict[str, Numeric] = {
    likelihood.name: likelihood
    for likelihood in (
        *(Gaussian(), Student(), Lognormal()),
        *(Poisson(), NegativeBinomial(), Gamma(), Tweedie()),
    )
}

__all__ = ["NUMERIC", "Gaussian", "Likelihood", "Logistic", "Numeric", "Softmax"]
