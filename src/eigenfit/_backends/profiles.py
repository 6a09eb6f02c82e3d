"""The radial profiles, as every compiled loop numbers and scales them."""

import math

GAUSSIAN, MATERN12, MATERN32, MATERN52, LAPLACIAN = range(5)
NUMBERS = {
    "gaussian": GAUSSIAN,
    "matern12": MATERN12,
    "matern32": MATERN32,
    "matern52": MATERN52,
    "laplacian": LAPLACIAN,
}

LN2 = math.log(2)
# Multiplying the rows by this makes each profile's exponential a power of one half.
STRETCH = (math.sqrt(0.5 / LN2), 1 / LN2, math.sqrt(3) / LN2, math.sqrt(5) / LN2, 1 / LN2)
