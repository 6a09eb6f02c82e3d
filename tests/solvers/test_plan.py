"""The planner's choices, and that a new solver or likelihood needs no change to an estimator."""

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logit

from eigenfit import AutoRegressor, GPRegressor, SpectralRegressor, load, save
from eigenfit._backends import CpuBackend
from eigenfit._data.dataset import ArrayDataset
from eigenfit._inference.likelihoods import NUMERIC, Numeric
from eigenfit._solvers import plan as planner
from eigenfit._solvers.plan import Request, make_plan
from eigenfit._solvers.problem import Expansion, Fit, Problem, Solution
from eigenfit._solvers.solver import Cost, Pilot, Solver
from eigenfit._solvers.validation import Validation, held_out_curve, with_hold_out
from eigenfit.filters import Cutoff, Tikhonov
from eigenfit.kernels import RBF

SIZES = np.geomspace(1100, 1e6, 24).astype(int)


class Roomy(CpuBackend):
    def free_memory(self):
        return 2**50


def planned(m, d, filter, alpha, dimension, request):
    """The plan for a table that takes no memory, and its estimated seconds."""
    data = ArrayDataset(np.broadcast_to(0.0, (m, d)), np.broadcast_to(0.0, (m, 1)), np.ones(m))
    problem = Problem(data, RBF(1.0), None, None, True, Roomy(), filter, "auto", False)
    pilot = Pilot(alpha / m, dimension)
    plan = make_plan(problem, request, pilot)
    return plan, request.other_seconds + plan.solver.cost(problem, plan, pilot).seconds


@given(
    d=st.sampled_from([2, 10, 60]),
    filter=st.sampled_from([Tikhonov(), Cutoff()]),
    alpha=st.sampled_from([1e-5, 1e-3, 0.1, 10]),
    dimension=st.sampled_from([20, 400, 900, 2500, np.inf]),
)
def test_no_plan_costs_half_as_much_again_as_one_for_more_rows(d, filter, alpha, dimension):
    request = Request(other_seconds=2.0)
    seconds = np.array([planned(m, d, filter, alpha, dimension, request)[1] for m in SIZES])
    cheapest_later = np.minimum.accumulate(seconds[::-1])[::-1]
    assert (seconds <= 1.5 * cheapest_later).all()


def test_a_rougher_target_gets_more_centres_and_a_budget_limits_them():
    def centers(m, dimension, **options):
        return planned(m, 10, Tikhonov(), 0.1, dimension, Request(**options))[0].centers

    assert [centers(10**6, each) for each in (100, 900, np.inf)] == [2000, 4000, 12_000]
    assert centers(30_000, np.inf) == "all"
    assert centers(10**6, np.inf, seconds=1.0) == 2000


class LeastSquaresSolver(Solver):
    """The ridge system with its constant, solved by NumPy."""

    name = "lstsq"

    def obstacle(self, problem, plan):
        is_plain = problem.intercept and not (problem.trend and len(problem.trend.columns))
        return None if plan.takes_all_rows and problem.has_one_ridge and is_plain else "cannot"

    def cost(self, problem, plan, pilot):
        return Cost(seconds=0.0, numbers=0)

    def solve(self, problem, plan, pilot):
        problem, rows = with_hold_out(problem), problem.data.at_hand(problem.data.n_rows)
        noise, validation = problem.regs[0] * rows.w.sum(), Validation(problem, 1)

        def fit(rows):
            ones = np.ones((len(rows), 1))
            A = problem.kernel(rows.X) + np.diag(noise / rows.w)
            right = np.vstack([rows.Y, np.zeros_like(rows.Y[:1])])
            solved = np.linalg.solve(np.block([[A, ones], [ones.T, np.zeros((1, 1))]]), right)
            return Fit(Expansion(problem.kernel, rows.X), solved[:-1], solved[-1])

        for split in problem.folds.splits:
            validation.add(split, fit(split.train(rows)))
        curve = held_out_curve(problem, problem.regs, validation.errors)
        return Solution(fit(rows), curve, validation.held_out())


@pytest.mark.usefixtures("short_descent")
def test_a_new_solver_serves_every_estimator_and_likelihood(monkeypatch, tmp_path):
    X, y = oracles.sine_data(90)
    counts = np.random.default_rng(0).poisson(5 * np.exp(y))
    jobs = [
        (SpectralRegressor(RBF(1.0), reg=1e-3), y, 1e-8),
        (GPRegressor("rbf"), y, 1e-6),
        (GPRegressor("rbf", likelihood="poisson"), counts, 0.05),
        (GPRegressor("rbf", likelihood="gamma"), counts + 1.0, 0.05),
        (AutoRegressor(effort="fast", likelihood="poisson"), counts, 0.3),
    ]
    expected = [model.fit(X, target).predict(X) for model, target, _ in jobs]
    monkeypatch.setattr(planner, "SOLVERS", [LeastSquaresSolver(), *planner.SOLVERS])
    jobs[0][0].set_params(solver="lstsq")
    for (model, target, tolerance), before in zip(jobs, expected, strict=True):
        save(model.fit(X, target), tmp_path / "model")
        assert getattr(model, "estimators_", [model])[0].solver_ == "lstsq"
        assert_allclose(load(tmp_path / "model").predict(X), before, tolerance, tolerance)


class LogisticErrors(Numeric):
    """Errors of a logistic distribution, whose squared scale is the noise."""

    name, has_noise = "logistic", True

    def log_density(self, F, Y, strength):
        errors = np.abs(Y - F) * np.sqrt(strength)
        return np.log(strength) / 2 - errors - 2 * np.log1p(np.exp(-errors))

    def slopes(self, F, Y, strength):
        pull = np.tanh((Y - F) * np.sqrt(strength) / 2)
        return np.sqrt(strength) * pull, strength * (1 - pull**2) / 2

    def quantiles(self, mean, variance, noise, levels, w=1.0):
        return mean + np.sqrt(noise / w + 3 * variance / np.pi**2) * logit(levels)


@pytest.mark.parametrize(
    "model", [GPRegressor("rbf"), GPRegressor("rbf", centers=40), AutoRegressor(effort="fast")]
)
def test_a_new_likelihood_serves_the_gp_and_auto_estimators(model, monkeypatch, tmp_path):
    monkeypatch.setitem(NUMERIC, "logistic", LogisticErrors())
    X, clean = oracles.sine_data(500, noise=0)
    y = 100 + clean + np.random.default_rng(0).logistic(0, 0.1, 500)
    save(model.set_params(likelihood="logistic").fit(X[:200], y[:200]), tmp_path / "model")
    model = load(tmp_path / "model")
    assert np.std(model.predict(X[200:]) - clean[200:]) < 0.11
    low, high = model.predict_interval(X[200:]).T
    assert np.mean((low < y[200:]) & (y[200:] < high)) == pytest.approx(0.9, abs=0.07)


@pytest.mark.usefixtures("short_descent")
def test_a_member_of_a_blend_has_the_posterior_of_its_process():
    X, y = oracles.sine_data(120)
    (member,) = AutoRegressor(effort="fast").fit(X, 50 * y).estimators_
    posterior, new = member.posterior, member.centers_[:20] + 0.05
    K, cross = member.kernel_(member.centers_), member.kernel_(new, member.centers_)
    # A very wide prior on the constant stands in for the flat one.
    solved = np.linalg.solve(K + 1e4 + member.reg_ * len(K) * np.eye(len(K)), cross.T + 1e4)
    expected = 1 + 1e4 - np.einsum("ij,ji->i", cross + 1e4, solved)
    variance = posterior.marginals(new, CpuBackend())[1]
    assert_allclose(variance[:, 0] / posterior.units**2, expected, atol=1e-5)
    unscaled = AutoRegressor(effort="fast").fit(X, y).estimators_[0].posterior
    assert_allclose(posterior.units, 50 * unscaled.units, rtol=1e-3)
