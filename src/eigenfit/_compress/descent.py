"""Weighted least squares for a network, by SOAP (Vyas et al., 2024).

That is Adam in the eigenvectors of each gradient matrix's rows and columns. Neighbouring ramps and
bumps are nearly alike, which slows plain Adam down many times.
"""

import numpy as np

from eigenfit._common import Array
from eigenfit._compress.network import Network

_BATCH = 512
_STEP = 0.01
_MEMORY, _LONG_MEMORY = 0.95, 0.99
_MOST_ROTATED, _STEPS_PER_BASIS = 640, 50
_DECAY = 0.02
_PACES = 2.0, 1.0, 0.3, 2.0, 1.0  # of the network's parameters, in their order


class _Steps:
    """Turns the gradients of one matrix into steps of about unit size."""

    def __init__(self, matrix: Array, rotates: bool) -> None:
        self._mean, self._squares = np.zeros_like(matrix), np.zeros_like(matrix)
        sides = [side for side, n in enumerate(matrix.shape) if rotates and 1 < n <= _MOST_ROTATED]
        self._grams = {side: np.zeros([matrix.shape[side]] * 2, matrix.dtype) for side in sides}
        self._bases: dict[int, Array] = {}

    def __call__(self, gradient: Array, count: int) -> Array:
        if count < 16 or count % 4 == 0:
            for side, gram in self._grams.items():
                oriented = gradient.T if side else gradient
                gram *= _MEMORY
                gram += oriented @ oriented.T
        if count in (1, 4, 16) or count % _STEPS_PER_BASIS == 0:
            self._turn()
        gradient = self._rotated(gradient)
        self._mean += (1 - _MEMORY) * (gradient - self._mean)
        self._squares += (1 - _LONG_MEMORY) * (gradient * gradient + 1e-24 - self._squares)
        correction = (1 - _LONG_MEMORY**count) ** 0.5 / (1 - _MEMORY**count)
        return self._rotated(correction * self._mean / (np.sqrt(self._squares) + 1e-9), back=True)

    def _turn(self) -> None:
        """Take new bases, and carry the moments over to them."""
        for side, gram in self._grams.items():
            jitter = 1e-6 * gram.diagonal().mean() * np.eye(len(gram), dtype=gram.dtype)
            basis = np.linalg.eigh(gram + jitter)[1]
            change = self._bases[side].T @ basis if side in self._bases else basis
            self._bases[side] = basis
            self._mean = _times(self._mean, change, side)
            self._squares = _times(self._squares, change * change, side)

    def _rotated(self, matrix: Array, back: bool = False) -> Array:
        for side, basis in self._bases.items():
            matrix = _times(matrix, basis.T if back else basis, side)
        return matrix


def _times(matrix: Array, basis: Array, side: int) -> Array:
    return matrix @ basis if side else basis.T @ matrix


def descend(
    network: Network, values: Array, Y: Array, W: Array, chances: Array, n_steps: int
) -> None:
    """Fit the outputs to Y (n, k) with weights W (n, k), on rows drawn by their `chances`."""
    random, parts = np.random.default_rng(0), network.parameters
    steppers = [_Steps(part, part is not network.features.vectors) for part in parts]
    draws = random.choice(len(Y), (n_steps, _BATCH), p=chances / chances.sum())
    for count, rows in enumerate(draws, 1):
        layers = network.layers(batch := values[rows])
        pulls = (network.outputs(layers) - Y[rows]) * W[rows] / _BATCH
        size = _STEP * min(count / 30, 1, (n_steps + 1 - count) / (0.7 * n_steps))
        gradients = network.gradients(batch, layers, pulls)
        for part, stepper, gradient, pace in zip(parts, steppers, gradients, _PACES, strict=True):
            part *= 1 - size * _DECAY
            part -= size * pace * stepper(gradient, count)
