"""What the kernels over pairs of samples take."""

from typing import NamedTuple

from gpustat._backend.arrays import Array


class Symmetric(NamedTuple):
    """A symmetric matrix whose entries are `quadratic * x**2 + linear * x + constant`.

    Here x is `table[i, j]`, or with `is_factored` the inner product of the table's rows i and j.
    The polynomial is applied as entries are read, so a large table is never copied.
    """

    table: Array
    is_factored: bool = False
    quadratic: float = 0.0
    linear: float = 1.0
    constant: float = 0.0
