"""Student's t errors around the latent function."""

from eigenfit._inference.likelihoods.gaussian import Gaussian


class Student(Gaussian):
    """Such an error is a normal one whose precision is drawn for each row.

    So the engine sees a Gaussian likelihood, and `_uncertainty/noise.py` supplies the precisions.
    """

    name = "student"
