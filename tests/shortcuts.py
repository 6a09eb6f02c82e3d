"""Patches under which a fit runs all of its stages, and takes only a step or two in each.

conftest.py offers them as fixtures. Each function takes a ``pytest.MonkeyPatch``.
"""

from contextlib import contextmanager
from dataclasses import replace

import pytest


def shorten_search(patch):
    """The search for a length scale takes smaller samples."""
    patch.setattr("eigenfit._thresholds.COARSE_ROWS", 150)
    patch.setattr("eigenfit._thresholds.MOST_FINE_ROWS", 400)


def shorten_descent(patch):
    """Auto learns a kernel with two steps in each stage."""
    from eigenfit._inference.learner import Learner

    def descend(learner, stages, *others, **options):
        brief = [stage._replace(n_steps=min(stage.n_steps, 2)) for stage in stages]
        whole_descent(learner, brief, *others, **options)

    whole_descent = Learner.descend_on_blocks
    patch.setattr(Learner, "descend_on_blocks", descend)


def shorten_averaging(patch):
    """A GP on few rows averages over few kernels, and learns them again in few folds."""
    for name, count in {"N_DRAWS": 2, "_WARM_UP": 0, "_LEAPS": 1}.items():
        patch.setattr(f"eigenfit._inference.averaging.{name}", count)
    for name, count in {"_FOLDS": 2, "_STEPS": 1}.items():
        patch.setattr(f"eigenfit._inference.few_rows.{name}", count)


def reweight_once(patch):
    """A model of the noise is fitted once, and not until its weights settle."""
    patch.setattr("eigenfit._uncertainty.noise._MOST_ROUNDS", 1)


def shorten_learning(patch):
    """A GP takes two steps from each start, and an additive model two with each set of terms."""
    from eigenfit._additive.learning import TermLearner
    from eigenfit._inference.learner import Learner

    descend, learn = Learner.descend, TermLearner.learn
    patch.setattr(Learner, "descend", lambda learner, n: descend(learner, min(n, 2)))
    patch.setattr(
        TermLearner, "learn", lambda learner, n, **rest: learn(learner, min(n, 2), **rest)
    )


def shorten_propagation(patch):
    """Expectation propagation stops after two sweeps."""
    from eigenfit._inference.evidence import Accuracy, Evidence

    def start(evidence, process, rows, backend, sites=None, accuracy=Accuracy()):  # noqa: B008
        brief = replace(accuracy, most_sweeps=min(accuracy.most_sweeps, 2))
        whole_start(evidence, process, rows, backend, sites, brief)

    whole_start = Evidence.__init__
    patch.setattr(Evidence, "__init__", start)


def shorten_description(patch):
    """Importances and effects are measured on fewer rows."""
    patch.setattr("eigenfit._tabular.fit._DESCRIBED_ROWS", 48)
    patch.setattr("eigenfit._explain.effects._EFFECT_ROWS", 8)


@contextmanager
def short_fit():
    """All of the patches together."""
    with pytest.MonkeyPatch.context() as patch:
        for shorten in (
            shorten_search,
            shorten_descent,
            shorten_averaging,
            reweight_once,
            shorten_learning,
            shorten_propagation,
            shorten_description,
        ):
            shorten(patch)
        yield
