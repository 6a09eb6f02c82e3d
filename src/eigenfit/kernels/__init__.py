"""Kernels: how alike two rows are. They combine with ``+`` and ``*``, also with numbers
and functions.

Examples
--------
>>> from eigenfit.kernels import RBF, Linear
>>> kernel = 2 * RBF(length_scale=1) + Linear()
>>> kernel([[0], [1]]).round(2)
array([[2.  , 1.21],
       [1.21, 3.  ]])
"""

from eigenfit.kernels._additive import Additive
from eigenfit.kernels._base import Kernel
from eigenfit.kernels._basis import Basis
from eigenfit.kernels._dot_product import Linear, Polynomial, Sigmoid, Tanimoto
from eigenfit.kernels._levels import Levels
from eigenfit.kernels._oscillator import Oscillator
from eigenfit.kernels._periodic import Periodic
from eigenfit.kernels._radial import RBF, Laplacian, Matern
from eigenfit.kernels._sphere import Sphere

__all__ = [
    "RBF",
    "Additive",
    "Basis",
    "Kernel",
    "Laplacian",
    "Levels",
    "Linear",
    "Matern",
    "Oscillator",
    "Periodic",
    "Polynomial",
    "Sigmoid",
    "Sphere",
    "Tanimoto",
]
