"""Fills numba's cache before the tests, whose processes would each compile the same loops."""

import numpy as np

from eigenfit import AdditiveRegressor, GPRegressor
from eigenfit._backends import get_backend, gradients, network_loops, numba_small
from eigenfit._backends.mixed_tiles import MixedSums, MixedTiles, Steps
from eigenfit.kernels import Oscillator

backend = get_backend()
for dtype in (np.float32, np.float64):
    one = np.ones((1, 1), dtype)
    for width in (40, 2):  # wide and narrow rows take different loops
        X = np.ones((1, width))
        tiles = backend.radial(X, np.ones(width), "gaussian", dtype)
        tiles(X), tiles(X.astype(np.float32))
    tiles.times(X, one), tiles.times_symmetric(X, one)
    tiles.block(X, 1).error_sums(one, one.copy(), one)
    gradients.Slopes(X, "laplacian", dtype).sums(one, X.astype(dtype), X.astype(dtype))
    mixed = MixedTiles(X, 2, "gaussian", backend, dtype)
    mixed(X), mixed.gradient(X, one)
    turns, players = np.array([[[0, 1], [1, 0]]]), np.array([[0, 1], [0, 1]])
    steps = Steps(X, X, turns, players, np.empty(0, np.intp), np.empty((2, 1, 1, 0)))
    MixedSums(X, 2, "gaussian", dtype, one).along(steps)
weights, places = [np.ones((1, 1), np.float32)] * 5, np.empty(0, np.intp)
ramps = places, places, np.empty(0), np.empty(0)
network_loops.evaluate(X[:0], weights[0], *ramps, *weights, X[:0])
for loop in (numba_small.factorize, numba_small.solve):
    loop(np.ones((0, 1)), np.ones((1, 1)), np.ones((1, 1)))
numba_small.subtract_pairs(np.ones((1, 1, 1)), np.ones((1, 0, 1)))
numba_small.quadratic_forms(np.ones((1, 1)), np.zeros((1, 1), np.intp), np.ones((1, 1)), np.ones(1))
gradients.slopes_from_point(X[0], X, np.ones(()), np.ones(1), "gaussian")
gradients.rotated_from_point(X[0], X, np.eye(X.shape[1]), "gaussian")
GPRegressor(1.0 * Oscillator(1.0, 1.0), noise=1).fit([[0], [1]], [0, 1]).predict([[2]])
AdditiveRegressor(interactions=1).fit(X := np.random.default_rng(0).random((60, 2)), X.prod(axis=1))
