"""Minimising a costly function of one whole number."""

from collections.abc import Callable, Iterable
from math import inf

_LEAST_GAIN = 3e-4  # as a share of the value


def descend(
    function: Callable[[int], float],
    start: int,
    low: int,
    high: int,
    curvature: float = 0.0,
    map: Callable[[Callable[[int], float], list[int]], Iterable[float]] = map,
) -> tuple[int, dict[int, float]]:
    """Walk downhill from `start` until a step gains next to nothing.

    With a `curvature`, the second difference that is expected near the minimum, a step is not
    taken if it would clearly lead uphill. The first two points are always tried, so a `map` may
    try them at once.

    Returns the best point, and the value at each point that was tried.
    """
    start = min(max(start, low), high)
    first_points = [start, start - 1] if start > low else [start]
    values = dict(zip(first_points, map(function, first_points), strict=True))
    for direction in (-1, 1):
        here = start
        while low <= here + direction <= high:
            if 0 <= values.get(here - direction, inf) - values[here] < 0.7 * curvature:
                break
            if here + direction not in values:
                values[here + direction] = function(here + direction)
            if not values[here + direction] < values[here] * (1 - _LEAST_GAIN):
                break
            here += direction
        if here != start:
            break
    return min(values, key=values.__getitem__), values


def curvature_at(best: int, values: dict[int, float]) -> float:
    """The second difference around a minimum, or 0 if it is not known."""
    left, middle, right = (values.get(best + step, inf) for step in (-1, 0, 1))
    curvature = left + right - 2 * middle
    # A very steep side means that the function is not close to a parabola.
    return curvature if 0 < curvature < 2 * middle else 0.0


def vertex(best: int, values: dict[int, float], expected: float = 0.0) -> tuple[float, float]:
    """The lowest point of the parabola through `best` and its neighbours, and its value.

    The `expected` curvature is used if one neighbour was not tried.
    """
    rises = {step: values[best + step] - values[best] for step in (-1, 1) if best + step in values}
    curvature = expected if len(rises) == 1 else curvature_at(best, values)
    if not curvature:
        return best, values[best]
    step, rise = rises.popitem()
    offset = step * max(0.5 - rise / curvature, -0.5)
    return best + offset, values[best] - curvature * offset**2 / 2
