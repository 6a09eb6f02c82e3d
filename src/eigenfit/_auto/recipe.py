"""What each effort fits. docs/methods.md gives the reasons."""

from bisect import bisect_left
from dataclasses import dataclass, replace

import numpy as np

from eigenfit import _thresholds as thresholds
from eigenfit._auto.terms import TermShape
from eigenfit._inference.blocks import BlockSteps

EFFORTS = ("fast", "default", "best")
FEWEST_ROWS = 40  # with fewer, a kernel stays as it starts
# Up to here a few steps exhaust the evidence, and the validation rows are worth learning from too.
MOST_SMALL_ROWS = 3000
_SECONDS_PER_MEMBER = (40_000, 100_000), (10.0, 20.0)  # by training rows
_BUDGETS = {"fast": 0.4, "default": 1.0, "best": 2.0}  # as multiples of those


@dataclass(frozen=True)
class Recipe:
    """How one member's kernel is learnt."""

    shapes: tuple[TermShape, ...]
    stages: tuple[BlockSteps, ...]
    rate: float = 0.35  # of the first step, as a share of a parameter's deviation under its prior
    most_contrasts: int = 192
    most_columns: int = 192  # that the shapes see; one more term sees all numbers
    further: BlockSteps | None = None  # for a target of little noise
    most_rounds: int = 6  # of those steps, which go on while the noise falls
    validates_fully: bool = False  # True holds out every part of a small table in turn
    keeps_link: bool = True  # False fits counts and amounts as plain numbers, unless told not to
    squares_classes: bool = False  # True fits classes as ±1 targets, by least squares


_ROUGH = TermShape("laplacian", 0.5, 0.3, evenness=0.5)
# At so short a distance the Laplacian is nearly a sum of one random walk for each column.
_ADDITIVE = TermShape("laplacian", 0.1, 3.0, evenness=1.0, keeps_distance=True)
_MATERN = TermShape("matern32", 1.0, 0.3, mixes=True)
_GAUSSIAN = TermShape("gaussian", 0.7, 0.3)
_FREE_ROUGH = TermShape("laplacian", 0.7, 0.5, evenness=0.3, freedom=1.5)
_FREE_MATERN = TermShape("matern32", 1.0, 0.3, evenness=1.0, mixes=True, freedom=1.5)
# Few rows lie this close, so the term holds what near copies share.
_SHORT = TermShape("laplacian", 4.0, 0.2, evenness=1.0)
_MIXING, _SMOOTH = (_ROUGH, _MATERN, _ADDITIVE), (_ROUGH, _GAUSSIAN, _ADDITIVE)
_FREE = _FREE_ROUGH, _FREE_MATERN, _SHORT
_ROTATING = replace(_FREE_ROUGH, mixes=True), _GAUSSIAN, _ADDITIVE

_FAST = Recipe(_MIXING, (BlockSteps(10, 400),), 0.45, most_contrasts=32, most_columns=64)

# On a small and noisy table, further steps would only fit the noise.
_BRIEF, _FURTHER = (BlockSteps(8, 500), BlockSteps(5, 800)), BlockSteps(10, 1400)
_FIRST = Recipe((*_MIXING, _GAUSSIAN), _BRIEF, further=_FURTHER)
_SMALL = [_FIRST, Recipe(_FREE, _BRIEF, further=_FURTHER, keeps_link=False)]
_SMALL_CLASSES = [
    _FIRST,
    # Alone, least squares is the weaker. But its errors differ, so the blend gains by it.
    Recipe(_FREE, _BRIEF, further=_FURTHER, most_rounds=1, squares_classes=True),
    # One term on ranks with little to learn, as a few noisy labels need.
    Recipe((TermShape("laplacian", 0.5, 1.0, evenness=1.0, freedom=0.5),), _BRIEF[:1]),
]
_FURTHER_SMALL = [
    Recipe(_ROTATING, _BRIEF, further=_FURTHER, validates_fully=True),
    Recipe(_SMOOTH, (BlockSteps(12, 600), BlockSteps(10, 1100)), further=_FURTHER),
    Recipe(_FREE, (BlockSteps(20, 600), BlockSteps(12, 1000)), 0.25, further=_FURTHER),
]

# Random blocks suit a noisy and smooth target, and blocks of neighbours one with fine detail.
_WIDE_BLOCKS = BlockSteps(16, 600), BlockSteps(10, 1400)
_BROAD = Recipe(_SMOOTH, _WIDE_BLOCKS, 0.55, further=BlockSteps(6, 2000))
_CLOSE = Recipe(
    _FREE,
    (BlockSteps(10, 500), BlockSteps(14, 800, 1)),
    0.3,
    further=BlockSteps(14, 1000, 1),
    keeps_link=False,
)
_LONG_BLOCKS = BlockSteps(30, 700), BlockSteps(16, 2400)
_BEST_LARGE = [
    replace(_BROAD, stages=_LONG_BLOCKS),
    replace(_CLOSE, stages=(BlockSteps(20, 600), BlockSteps(24, 1400, 1)), rate=0.25),
    Recipe((_FREE_ROUGH, _FREE_MATERN, _ADDITIVE), _LONG_BLOCKS, 0.4),
    Recipe((*_ROTATING, _SHORT), _LONG_BLOCKS, 0.4, keeps_link=False),
]


def recipes(effort: str, n_rows: int, has_classes: bool) -> list[Recipe]:
    """One for each member, of which a very large table can afford only the first."""
    if effort == "fast":
        return [_FAST]
    if n_rows > MOST_SMALL_ROWS:
        return _BEST_LARGE if effort == "best" else [_BROAD, _CLOSE]
    return (_SMALL_CLASSES if has_classes else _SMALL) + _FURTHER_SMALL * (effort == "best")


def affordable(wanted: list[Recipe], effort: str, n_rows: int) -> tuple[list[Recipe], float]:
    """The recipes to fit on so many rows, and the planner's budget in seconds for each.

    Fewer members share the same budget, so that no fit is quicker than one on fewer rows.
    """
    limits = (100_000, 1_000_000) if effort == "best" else (0, 100_000)
    most = (
        (None, 2, 1)[bisect_left(limits, n_rows)]
        if n_rows > thresholds.MOST_CHOLESKY_ROWS
        else None
    )
    kept, shared = wanted[:most], len(recipes(effort, MOST_SMALL_ROWS + 1, False))
    seconds = _BUDGETS[effort] * float(np.interp(n_rows, *_SECONDS_PER_MEMBER))
    return kept, seconds * shared / min(len(kept), shared)
