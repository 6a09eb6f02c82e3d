"""The terms of a sum of kernels."""

from eigenfit.kernels._base import Constant, Kernel, Product, Sum, Wrapper
from eigenfit.kernels._levels import Levels
from eigenfit.kernels._series import SameSeries


def terms_of(kernel: Kernel) -> list[Kernel]:
    """They share the kernel's parts. A number or a category is multiplied into each term."""
    if isinstance(kernel, Sum):
        return terms_of(kernel.k1) + terms_of(kernel.k2)
    if isinstance(kernel, Wrapper):
        return [kernel._around(term) for term in terms_of(kernel.kernel)]
    if isinstance(kernel, Product) and _only_scales(kernel.k2):
        return [Product(term, kernel.k2) for term in terms_of(kernel.k1)]
    if isinstance(kernel, Product) and _only_scales(kernel.k1):
        return [Product(kernel.k1, term) for term in terms_of(kernel.k2)]
    return [kernel]


def _only_scales(kernel: Kernel) -> bool:
    if isinstance(kernel, Sum):
        return False
    if isinstance(kernel, Product):
        return _only_scales(kernel.k1) and _only_scales(kernel.k2)
    if isinstance(kernel, Wrapper):
        return _only_scales(kernel.kernel)
    return isinstance(kernel, Constant | Levels | SameSeries)
