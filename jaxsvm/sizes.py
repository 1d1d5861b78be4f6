"""Sizes of tiles and blocks, chosen with `experiments/benchmarks` on two CPU cores."""

import os

# One kernel tile, which should stay in a core's L2 cache.
TILE_ROWS = int(os.environ.get("TR", 4096))
TILE_COLUMNS = int(os.environ.get("TC", 128))

# Rows that SMO optimises together.
WORKING_SET = int(os.environ.get("WS", 512))

# Up to this many rows, the Gram matrix is about one tile, and is computed once and kept.
STORED_ROWS = 1024

# From this many features, one-vs-one pairs share a stored Gram matrix if `cache_size` has room.
SHARED_FEATURES = 100

# The ladder of dense systems. Each rung costs a compilation, and the last bounds memory.
DENSE_BLOCKS = (128, 256, 512, 1024, 2048, 4096)

# OSQP factorises the whole problem: about 2 GB and several minutes at this many variables.
OSQP_LIMIT = 6000

# A linear kernel up to this wide is solved through its d × d normal equations.
LOW_RANK_LIMIT = 512

# Estimators predict in tiles of at most this many rows and bytes, and at least this many rows.
PREDICTION_ROWS, PREDICTION_BYTES, FEWEST_PREDICTED = 16_384, 2**27, 16


def ladder(size: int) -> tuple[int, ...]:
    """The block sizes for a problem of `size` variables; the last is the whole, if that fits."""
    whole = min(size, DENSE_BLOCKS[-1])
    # A rung close under the whole would save less time than it takes to compile.
    return (*(rung for rung in DENSE_BLOCKS if rung < 0.75 * whole), whole)


def bucket(size: int, smallest: int = 128) -> int:
    """The next of 128, 192, 256, 384, …, so that nearby sizes share one compilation."""
    if size <= 128:
        return smallest if size <= smallest else 128
    power = 1 << (size - 1).bit_length()
    return 3 * power // 4 if size <= 3 * power // 4 else power
