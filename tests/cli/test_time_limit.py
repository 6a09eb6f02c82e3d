"""``--time-limit``. No test depends on real time, since no fit here comes near its limit."""

import pytest
from numpy.testing import assert_allclose

from eigenfit import load

FIT = ["fit", "houses.csv", "--effort", "fast", "-o", "m"]


@pytest.mark.usefixtures("short_fit")
@pytest.mark.parametrize("target", ["price", "band"])
def test_it_reaches_the_estimator(run, target):
    importances = []
    for limit in ([], ["--time-limit", "3600"]):
        run(*FIT, "--target", target, *limit)
        importances.append(load("m").feature_importances_)
    assert load("m").time_limit == 3600
    assert_allclose(*importances)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--time-limit 5 --model additive", "Use --model auto, or leave"),
        ("--time-limit 5 --kernel rbf", "Leave out --kernel, or"),
        ("--time-limit 0.01", "--time-limit must be"),
        ("--time-limit 0", "x>0"),
    ],
)
def test_what_cannot_be_limited_is_refused(run, options, message):
    assert message in run.error(
        "fit", "houses.csv", "--target", "price", "-o", "m", *options.split()
    )
