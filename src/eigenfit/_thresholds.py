"""The sizes at which a fit changes its route. docs/methods.md explains them.

Read them as ``thresholds.NAME`` at the time of use, so that a test can shrink one and cross it
with a small fit.
"""

# All rows as centres.
EIGH_ROWS = 1000  # up to here a full decomposition is as quick as a search
MOST_EIGH_ROWS = 6000
MOST_CHOLESKY_ROWS = 14_000
REFINED_ROWS = 1500  # beyond, iterating from a cheaper factor can pay
LOW_RANK_ROWS = 4000  # beyond, a factor of low rank is tried before a full one

# Fewer centres than rows.
FEW_CENTERS, MOST_EIGH_CENTERS, MANY_CENTERS, MANY_WIDE_CENTERS = 2000, 4000, 12_000, 20_000
GROWN_CENTERS = 256, 512, 768, 1280, 2048, 3072  # tried in turn, while more of them pay
MOST_PIVOTED_CENTERS = 4000  # beyond, pivoting costs more than the fit that it serves

# The GP estimators, with a Gaussian likelihood. Other likelihoods take fewer rows.
MOST_LEARNING_ROWS = 3000  # on which the kernel is learnt
MOST_EXACT_ROWS = 10_000
FEWEST_NEAREST_ROWS = 1000  # up to here an exact fit is about as quick as one by the nearest rows
NEIGHBORS = 60  # of a prediction with centers="nearest"; the evidence takes half as many
NEAREST_SAMPLE = 4000  # rows that give its trend, its evidence and its held-out predictions

MOST_DENSIFIED_COLUMNS = 512  # A sparse X with more stays sparse.

# Samples.
COARSE_ROWS, MOST_FINE_ROWS = 300, 4000  # of the length-scale search
HELD_OUT_ROWS = 2000  # their residuals fix a 90% quantile's coverage to about 0.7%

# Batches and partitions that are gathered into one array, by the Spectral and the Auto estimators.
MOST_COLLECTED_ROWS, MOST_COLLECTED_CELLS = 150_000, 2**24
MOST_AUTO_ROWS, MOST_AUTO_CELLS = 100_000, 2**23
PILOT_ROWS = 8000  # on which Auto designs its members, where there are more than it gathers
