"""The terms of a polynomial that a given number of rows can support."""

import itertools
import math

_ROWS_PER_TERM = 20
_MOST_TERMS = 128


def monomials(variables: int, rows: int) -> list[tuple[int, ...]]:
    """Each term's factors, up to the third degree or a lower one. The linear terms come first."""
    most = min(rows / _ROWS_PER_TERM, _MOST_TERMS)
    degree = next((d for d in (3, 2) if math.comb(variables + d, d) <= most), 1)
    return [
        term
        for size in range(1, degree + 1)
        for term in itertools.combinations_with_replacement(range(variables), size)
    ]
