"""Sending the function of a pass to Dask's workers, and each large array in it only once."""

import io
import pickle
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import dask
import numpy as np
from dask.base import tokenize
from distributed import Client, Future

from eigenfit._common import Array

_SMALLEST_KEPT_BYTES = 4096
# An array stays cached for this many passes, since not every pass uses the centres.
_PASSES_KEPT = 4


@dataclass
class _CachedArray:
    """An array on the cluster. Dask drops spare replicas, so each worker gets a separate copy."""

    source: Future
    last_pass: int = 0
    copies: dict[str, Future] = field(default_factory=dict)


@dataclass(frozen=True)
class Payload:
    """A pickled function, and the arrays that were left out of it."""

    pickled: Future
    arrays: dict[str, _CachedArray]

    def for_worker(self, worker: str) -> tuple[Future, dict[str, Future]]:
        """The arguments of `unpack` for a task on this worker."""
        for kept in self.arrays.values():
            if worker not in kept.copies:
                submit = kept.source.client.submit
                kept.copies[worker] = submit(np.copy, kept.source, workers=[worker], pure=False)
        return self.pickled, {token: kept.copies[worker] for token, kept in self.arrays.items()}


class Broadcaster:
    """Caches arrays on the workers by content, since solvers overwrite some between passes."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._kept: dict[str, _CachedArray] = {}
        self._n_passes = 0

    def pack(self, function: Callable) -> Payload:
        file = io.BytesIO()
        pickler = _Pickler(file)
        pickler.dump(function)
        self._n_passes += 1
        for token, array in pickler.arrays.items():
            if token not in self._kept:
                self._kept[token] = _CachedArray(self._send(np.asarray, array.copy(order="K")))
            self._kept[token].last_pass = self._n_passes
        oldest = self._n_passes - _PASSES_KEPT
        self._kept = {token: kept for token, kept in self._kept.items() if kept.last_pass >= oldest}
        arrays = {token: self._kept[token] for token in pickler.arrays}
        return Payload(self._send(bytes, file.getvalue()), arrays)

    def keep_only(self, workers: Container[str]) -> None:
        """Forget the copies of workers that have left."""
        for kept in self._kept.values():
            kept.copies = {name: copy for name, copy in kept.copies.items() if name in workers}

    def clear(self) -> None:
        self._kept = {}

    def _send(self, identity: Callable, value: Any) -> Future:
        # Send it as a task, since scattered data would be lost with the worker that holds it.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
            return self._client.submit(identity, value, pure=False)


def unpack(pickled: bytes, arrays: dict[str, Array]) -> Callable:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, token: str) -> Array:
            return arrays[token]

    return Unpickler(io.BytesIO(pickled)).load()


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.arrays: dict[str, Array] = {}

    def persistent_id(self, value: Any) -> str | None:
        if type(value) is not np.ndarray or value.nbytes < _SMALLEST_KEPT_BYTES:
            return None
        token = tokenize(value)
        self.arrays[token] = value
        return token
