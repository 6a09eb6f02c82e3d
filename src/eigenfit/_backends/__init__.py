"""Kernel tiles and dense algebra on a device: the only importers of numba and torch."""

import re

from eigenfit._backends.base import Backend, DeviceArray, Tiles
from eigenfit._backends.cpu import CpuBackend
from eigenfit._backends.torch_inputs import MissingTorch, use_the_cpu
from eigenfit._common import check_choice
from eigenfit._options import option

__all__ = ["Backend", "CpuBackend", "DeviceArray", "Tiles", "get_backend"]


def get_backend(device: str = "cpu", n_jobs: int | None = None, verbose: bool = False) -> Backend:
    """The back end for an estimator's options. A missing device raises an error."""
    if not (isinstance(device, str) and re.fullmatch(r"cuda:[0-9]+|torch:cpu", device)):
        check_choice("device", device, ["cpu", "cuda"], "a card's number as in 'cuda:1'")
    if device == "cpu":
        return CpuBackend(n_jobs, verbose)
    try:
        from eigenfit._backends.torch_backend import TorchBackend
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise MissingTorch(
            f"{option('device', device)} needs PyTorch, which is not installed. Install it with "
            f"pip install torch, or with the extra eigenfit[gpu]. {use_the_cpu()}"
        ) from None
    return TorchBackend(device, n_jobs, verbose)
