"""Whether a row's numbers are the sums or the means of other rows."""

import numpy as np


def moments(values: np.ndarray) -> np.ndarray:
    """[4, columns]: sums, rows, rows that are not 0, and sums of squares."""
    is_number = np.isfinite(values)
    values = np.where(is_number, values, 0)
    return np.array([values.sum(0), is_number.sum(0), (values != 0).sum(0), (values**2).sum(0)])


def bear_out(row: np.ndarray, others: np.ndarray, says_total: bool) -> bool:
    """For a row with a label such as "average", which may also be a choice."""
    sums, counts, terms, squares = others
    is_sum, is_mean = _agreement(row, others, 1e-2)
    agrees = (is_sum | is_mean)[np.isfinite(row) & (terms > 0)]
    if not agrees.size:
        return False
    if says_total:
        return bool(agrees.all() or (is_sum & (terms > 1)).sum() >= agrees.size / 2)
    varies = ~np.isclose(squares * counts, sums**2)
    return bool(agrees.all() and (is_sum & (terms > 1) | is_mean & varies).any())


def are_evident(row: np.ndarray, others: np.ndarray, stands_out: bool) -> bool:
    """For a row with no known label, whose numbers must agree beyond coincidence.

    Sums of 0, the count 1, 2, 3 and the centre of a grid are all common in data.
    """
    sums, counts, terms, squares = others
    is_sum, is_mean = _agreement(row, others, 1e-3)
    if not (is_sum | is_mean | np.isnan(row)).all():
        return False
    mean = sums / np.maximum(counts, 1)
    spread = np.sqrt(np.maximum(squares / np.maximum(counts, 1) - mean**2, 0))
    is_large = np.abs(row) > 1e-6 * spread
    is_count = (terms == 2) & np.isclose(9 * squares, 5 * sums**2)
    is_sum &= is_large & (terms > 1)
    is_mean &= is_large & (np.abs(row - mean) < spread / 100) & (spread > 1e-6 * np.abs(mean))
    if stands_out:
        return bool((is_sum | is_mean).sum() >= 2 and (is_sum & ~is_count | is_mean).any())
    is_rare = is_sum & ~is_count & ((terms > 2) | (row % 1 != 0) | (np.abs(row) > 10))
    return bool(is_rare.any() and (is_rare | is_mean).sum() >= 2)


def _agreement(row: np.ndarray, others: np.ndarray, error: float) -> tuple[np.ndarray, np.ndarray]:
    """For each column, whether the row holds the sum, and whether it holds the mean."""
    sums, means = others[0], others[0] / np.maximum(others[1], 1)
    return np.isclose(row, sums, error), np.isclose(row, means, error)
