"""The centres grow until held-out rows gain nothing, and no further."""

import numpy as np
import pytest
from sklearn.datasets import make_friedman3

from eigenfit import GPRegressor, SpectralRegressor
from eigenfit._backends import CpuBackend
from eigenfit._data.dataset import ArrayDataset
from eigenfit._solvers.growth import solve_on_enough_centers
from eigenfit._solvers.plan import Request, make_plan
from eigenfit._solvers.problem import Curve, Fit, HeldOut, Problem, Solution
from eigenfit._solvers.solver import Pilot
from eigenfit.filters import Tikhonov
from eigenfit.kernels import RBF


def grown(error_of, dimension=600.0, m=200_000, request=None, rank=np.inf, scatter=0.0):
    """The plan's count, the chosen one, those tried, and their estimated time over the plan's."""
    data = ArrayDataset(np.broadcast_to(0.0, (m, 10)), np.broadcast_to(0.0, (m, 1)), np.ones(m))
    problem = Problem(data, RBF(1.0), None, None, True, CpuBackend(1), Tikhonov(), "auto", False)
    request, pilot, tried = request or Request(), Pilot(0.01 / m, dimension), []

    def solve(problem, plan, pilot):
        tried.append(plan)
        n = plan.n_centers or m
        curve = Curve(np.array([pilot.reg]), np.array([[error_of(n)]]), np.ones(1), m)
        residuals = 1 + scatter * np.random.default_rng(n).standard_normal((100, 1))
        fit = Fit(None, 1.0 * (np.arange(n)[:, None] < rank), np.zeros(1))
        return Solution(fit, curve, HeldOut(data.rows(slice(100)), residuals))

    plan = make_plan(problem, request, pilot)
    chosen, solution = solve_on_enough_centers(problem, request, plan, pilot, solve)
    assert len(solution.fit.coef) == (chosen.n_centers or m)
    seconds = [each.solver.cost(problem, each, pilot).seconds for each in [plan, *tried]]
    counts = [each.centers for each in tried]
    return plan.centers, chosen.centers, counts, sum(seconds[1:]) / seconds[0]


@pytest.mark.parametrize("seed", range(20))
def test_growth_loses_little_error_and_wastes_little_time(seed):
    random = np.random.default_rng(seed)
    knee, power = 10 ** random.uniform(1.5, 3.5), random.uniform(1, 4)
    dimension, m = 10 ** random.uniform(2, 3.3), int(10 ** random.uniform(4.5, 6))

    def error_of(n):
        return 1 + (knee / n) ** power

    planned, chosen, _, share = grown(error_of, dimension, m)
    assert error_of(m if chosen == "all" else chosen) < 1.011 * error_of(
        m if planned == "all" else planned
    )
    assert share <= (1.6 if chosen == planned else 0.6)


def test_growth_stops_where_the_error_does_and_a_rough_target_gets_its_plan():
    planned, chosen, tried, _ = grown(lambda n: max(1, 700 / n))
    assert 700 <= chosen == tried[-2] < 1100 < planned
    planned, chosen, tried, _ = grown(lambda n: 1 / n)
    assert chosen == planned == tried[-1]
    assert len(grown(lambda n: 1.0, rank=100)[2]) == 1


def test_an_early_plateau_does_not_stop_the_growth():
    assert grown(lambda n: 1.06 if n < 1000 else 1.0, dimension=500)[1] >= 1000


def test_a_tie_that_may_be_chance_does_not_stop_the_growth():
    planned, chosen, *_ = grown(lambda n: 1.0, scatter=0.1)
    assert chosen == planned > grown(lambda n: 1.0, scatter=0.001)[1]


@pytest.mark.parametrize(
    "options",
    [
        {"request": Request(centers=3000)},
        {"request": Request(solver="eigh")},
        {"dimension": np.inf},
        {"m": 5000, "dimension": 100},
    ],
)
def test_named_options_fine_detail_and_few_rows_get_their_plan(options):
    planned, chosen, tried, _ = grown(lambda n: 1.0, **options)
    assert [planned] == [chosen] == tried


@pytest.mark.usefixtures("short_search")
@pytest.mark.parametrize("kind", [SpectralRegressor, GPRegressor])
def test_a_smooth_target_gets_few_centres_and_the_error_of_its_noise(kind, shrink):
    shrink(MOST_LEARNING_ROWS=300, FEWEST_NEAREST_ROWS=10**6)
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (21_000, 4))
    clean = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]
    y = clean + 0.3 * random.standard_normal(len(X))
    model = kind("rbf").fit(X[1000:], y[1000:])
    assert len(model.centers_) < 600
    assert np.mean((model.predict(X[:1000]) - clean[:1000]) ** 2) < 0.01 * 0.3**2


def test_iterations_converge_under_a_flat_kernel_and_a_tiny_ridge():
    """Its functions have large means, whose rounding once kept the iterations from any progress."""
    X, y = make_friedman3(9000, noise=0.1, random_state=0)
    X = X / X.std(axis=0)
    direct, iterated = (
        SpectralRegressor(RBF(4.0), reg=2e-12, centers=400, solver=solver, max_iter=12).fit(X, y)
        for solver in ("cholesky", "iterative")
    )
    assert iterated.n_iter_ < 12
    assert np.std(iterated.predict(X) - direct.predict(X)) < 0.01
