"""Errors and conversions that concern torch. This module does not import it."""

import sys
from typing import Any

from eigenfit._options import has_flag, option


def use_the_cpu() -> str:
    after = "" if has_flag("device") else " after set_params(device='cpu')"
    return (
        f"Or use {option('device', 'cpu')}: a model that was fitted on a GPU predicts "
        f"anywhere{after}."
    )


class MissingTorch(ImportError, ValueError):
    """A device that needs a library which is absent: callers may catch either kind."""


class MissingGpu(RuntimeError, ValueError):
    """A device that this machine lacks: callers may catch either kind."""


def on_host(value: Any) -> Any:
    """A tensor from any device as a NumPy array, and anything else as it is."""
    # Whoever holds a tensor has imported torch.
    tensor_type = getattr(sys.modules.get("torch"), "Tensor", ())
    if not isinstance(value, tensor_type):
        return value
    tensor = value.detach().cpu().to_dense()
    if tensor.is_floating_point() and tensor.element_size() < 4:  # NumPy has no bfloat16
        tensor = tensor.float()
    return tensor.numpy(force=True)
