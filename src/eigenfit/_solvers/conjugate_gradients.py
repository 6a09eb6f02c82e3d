"""Preconditioned conjugate gradients for many right-hand sides at once."""

from collections.abc import Callable, Iterator

import numpy as np

from eigenfit._common import Array


def conjugate_gradients(
    apply: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    start: Array,
    residual: Array,
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield the solution, its residual and the likely squared error after each step.

    Each column is a separate system. `residual` is the residual of `start`. The error is in the
    system's energy norm. It is the larger of the preconditioned residual's estimate and the amount
    that the next step would remove if it were as long as the last.
    """
    solution = start
    direction = preconditioned = precondition(residual)
    size = dots(residual, preconditioned)
    while True:
        image = apply(direction)
        step = _ratio(size, dots(direction, image))
        solution = solution + step * direction
        residual = residual - step * image
        preconditioned = precondition(residual)
        size, previous = dots(residual, preconditioned), size
        yield solution, residual, size * np.maximum(step, 1)
        direction = preconditioned + _ratio(size, previous) * direction


def dots(A: Array, B: Array) -> Array:
    """The dot product of each pair of columns."""
    return np.einsum("ij,ij->j", A, B)


def _ratio(numerator: Array, denominator: Array) -> Array:
    """The ratio, or 0 for a column that is already solved."""
    return np.divide(
        numerator, denominator, out=np.zeros_like(numerator), where=denominator > 1e-290
    )
