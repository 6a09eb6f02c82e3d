"""One HTML page that explains a fitted model.

The modules here work out the figures, and the templates hold the sentences. A user's text goes
only into HTML, never into a chart: there it is escaped, wraps, and finds a font for any script.
"""

import os
from typing import Any

from sklearn.utils.validation import check_is_fitted

from eigenfit._atomic import atomic_write
from eigenfit._estimators.base import Estimator
from eigenfit._estimators.summary import FitSummary
from eigenfit._outputs import REPORT, check_outputs


def report(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a page on how good a model is, which columns it uses and how it was smoothed.

    The page has no scripts and loads nothing. It is made from the fitted model alone, so it needs
    no data. It is meant to be shared: what it shows rests on at least five rows, or five groups if
    the fit had `groups`. That is no formal privacy guarantee.

    Parameters
    ----------
    model : fitted eigenfit estimator
    path : str or path-like
        Only an earlier report is replaced, and only once the new page is complete.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from eigenfit import SpectralClassifier, report
    >>> model = SpectralClassifier().fit(*load_iris(return_X_y=True))
    >>> report(model, "iris.html")  # doctest: +SKIP
    """
    if not isinstance(model, Estimator):
        remedy = "Pass a fitted Auto, additive, Spectral, GP or SparseBasis estimator."
        if isinstance(model, str | os.PathLike):
            remedy = "For a model file, call report(load(file), path)."
        elif hasattr(model, "best_estimator_"):
            remedy = "Pass the search's best_estimator_."
        elif hasattr(model, "gibbs_bound"):
            remedy = "Pass the certificate's estimator, whose page shows it."
        elif hasattr(model, "steps"):
            remedy = "Pass the pipeline's last step, model[-1]."
        raise TypeError(f"report needs an eigenfit model; got a {type(model).__name__}. {remedy}")
    check_is_fitted(model, msg="This %(name)s is not fitted yet. Call fit before report.")
    check_outputs([(path, REPORT)])
    write_page(model, FitSummary.of(model), path)


def write_page(model: Any, fit: FitSummary, path: str | os.PathLike[str]) -> None:
    if fit.is_compressed:
        raise ValueError("A compressed model keeps no rows to report on. Report on the full model.")
    from eigenfit._report.page import render  # imports matplotlib

    with atomic_write(path) as stream:
        stream.write(render(model, fit).encode())
