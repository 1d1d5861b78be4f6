"""Sizes and limits that hold on every device. `backends` has those that do not."""

# Columns are cached for rows of this many numbers, if `cache_size` holds a third of them all.
CACHED_FEATURES, ROWS_PER_SLOT, FEWEST_SLOTS = 64, 3, 768

# The ladder of dense systems. Each rung costs a compilation, and the last bounds memory.
DENSE_BLOCKS = (160, 320, 512, 768, 1280, 2048, 4096)

# OSQP factorises the whole problem: about 2 GB and several minutes at this many variables.
OSQP_LIMIT = 6000

# A linear kernel up to this wide is solved through its d × d normal equations.
LOW_RANK_LIMIT = 512

# Estimators predict in tiles of at most this many bytes, and at least this many rows.
PREDICTION_BYTES, FEWEST_PREDICTED = 2**27, 16


def cached_working_set(size: int) -> int:
    """Small, since each member costs a whole column even if it never moves."""
    return 128 if size <= 3072 else 256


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
