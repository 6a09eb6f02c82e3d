"""A CUDA card as a back end, through torch. "torch:cpu" runs the same code on CPU tensors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor
from torch.linalg import solve_triangular

from eigenfit._backends import threads
from eigenfit._backends.base import Backend, Tiles, blocks
from eigenfit._backends.memory import NotEnoughMemory, free_host_memory
from eigenfit._backends.progress import Progress
from eigenfit._backends.torch_inputs import MissingGpu, use_the_cpu
from eigenfit._backends.torch_precision import full_precision
from eigenfit._backends.torch_tiles import TorchTiles
from eigenfit._backends.triton_tiles import FusedTiles, can_fuse
from eigenfit._common import Array
from eigenfit._options import option

_TYPES = {np.dtype(np.float32): torch.float32, np.dtype(np.float64): torch.float64}
_NUMPY_TYPES = {torch.float32: "f4", torch.float64: "f8", torch.int64: "i8", torch.bool: "?"}
_MOST_STAGED_BYTES = 2**28
# Torch has no product that skips a triangle, and its factorizations work on a copy. Panels of this
# many rows save half of the work and of the memory.
_PANEL = 512
# A product with a side shorter than this is faster on the host than the transfer to the GPU.
_THIN = 32
# The largest tile has 4 * tile_entries float64 values, and needs two temporaries of that size.
_WORKING_BYTES_PER_ENTRY = 96


class TorchBackend(Backend):
    """One thread queues work on the device. `n_jobs` limits the algebra that stays on the host."""

    chunk_scale = 32
    most_parts = 1
    eigh_matrices = 4  # torch works on a copy

    def __init__(self, name: str, n_jobs: int | None = None, verbose: bool = False) -> None:
        self.name, self.n_jobs = name, n_jobs
        self._n_threads = threads.thread_count(n_jobs)
        self.progress = Progress(verbose)
        if name == "torch:cpu":
            self.device, self.tile_entries = torch.device("cpu"), 2**18
        else:
            self.device = _find_gpu(name)
            memory = torch.cuda.get_device_properties(self.device).total_memory
            self.tile_entries = min(2**26, memory // (8 * _WORKING_BYTES_PER_ENTRY))
            # cuSOLVER's workspace is larger than LAPACK's, and overflows sooner. See docs/gpu.md.
            self.eigh_matrices, self.most_eigh_rows = 5, 23_000

    def __reduce__(self) -> tuple:
        # Another machine must look for its GPU again.
        return TorchBackend, (self.name, self.n_jobs)

    @contextmanager
    def running(self) -> Iterator[None]:
        with threads.blas_threads(self._n_threads), self._computing():
            yield

    @contextmanager
    def _computing(self) -> Iterator[None]:
        try:
            with full_precision(self.device.type):
                yield
        except torch.OutOfMemoryError as error:
            raise NotEnoughMemory(
                f"device={self.name!r} ran out of memory.",
                "Free the card of other work, or use fewer centers, solver='iterative' or "
                f"{option('device', 'cpu')}.",
            ) from error

    def free_memory(self) -> int:
        if self.device.type == "cpu":
            return free_host_memory()
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        free = torch.cuda.mem_get_info(self.device)[0] + cached
        return max(0, free - _WORKING_BYTES_PER_ENTRY * self.tile_entries)

    def asarray(self, array: Array, dtype: DTypeLike = np.float64) -> Tensor:
        flags = array.flags
        readable = array.dtype in _TYPES and flags.behaved and flags.forc
        if not readable or any(step < 0 or step % array.itemsize for step in array.strides):
            array = np.array(array, array.dtype if array.dtype in _TYPES else dtype, order="C")
        # From a page-locked copy the move is many times quicker, and the host need not wait for it.
        staged = self.device.type == "cuda" and array.nbytes <= _MOST_STAGED_BYTES
        source = torch.from_numpy(array)
        if staged:
            source = torch.empty_like(source, pin_memory=True).copy_(source)
        moved = source.to(self.device, non_blocking=staged, copy=True)
        # Converting and transposing are quicker after the move than before it.
        return moved.to(_TYPES[np.dtype(dtype)]).contiguous()

    def to_numpy(self, array: Tensor) -> Array:
        array = array.contiguous()
        if self.device.type == "cpu" or array.nbytes > _MOST_STAGED_BYTES:
            return array.to("cpu", copy=True).numpy()
        staged = torch.empty_like(array, device="cpu", pin_memory=True).copy_(array)
        # Page-locked memory is scarce, so no result may keep any.
        out = np.empty(array.shape, _NUMPY_TYPES[array.dtype])
        torch.from_numpy(out).copy_(staged)
        return out

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Tensor:
        return torch.zeros(shape, dtype=_TYPES[np.dtype(dtype)], device=self.device)

    def tanh(self, array: Tensor) -> Tensor:
        return torch.tanh(array)

    def radial(self, Z: Array, inverse_scale: Array, profile: str, dtype: DTypeLike) -> Tiles:
        fused = self.device.type == "cuda" and can_fuse(profile, Z.shape[1])
        return (FusedTiles if fused else TorchTiles)(Z, inverse_scale, profile, self, dtype)

    def run_tasks(self, task: Callable[[int], object], n_tasks: int, bytes_each: int = 0) -> None:
        with self._computing():  # Predictions get here without `running`.
            for number in range(n_tasks):
                task(number)

    def matmul(self, A: Tensor, B: Tensor) -> Tensor:
        return A @ B

    def host_matmul(self, A: Array, B: Array) -> Array:
        return A @ B if min(*A.shape, B.shape[1]) < _THIN else super().host_matmul(A, B)

    def subtract_product(self, C: Tensor, A: Tensor, B: Tensor) -> None:
        C.addmm_(A, B.T, alpha=-1)

    def add_gram(self, C: Tensor, A: Tensor, in_tiles: bool = True) -> None:
        for panel in blocks(len(C), _PANEL // 2):
            C[panel, : panel.stop].addmm_(A[:, panel].T, A[:, : panel.stop])

    def cholesky(self, A: Tensor) -> bool:
        n = len(A)
        with self.progress.stage("Factorizing", n**3):
            for panel in blocks(n, _PANEL):
                start, stop = panel.start, panel.stop
                self.subtract_product(A[start:, panel], A[start:, :start], A[panel, :start])
                corner, failed = torch.linalg.cholesky_ex(A[panel, panel])
                # cuSOLVER may report success for a matrix that holds NaN.
                if failed or not corner.diagonal().isfinite().all():
                    return False
                A[panel, panel] = corner
                self.solve_lower(corner, A[stop:, panel])
                self.progress.reach(stop**2 * (3 * n - 2 * stop))
        return True

    def solve_lower(self, L: Tensor, B: Tensor, transpose: bool = False) -> Tensor:
        return B.copy_(
            solve_triangular(L if transpose else L.T, B, upper=not transpose, left=False)
        )

    def multiply_lower(self, L: Tensor, B: Tensor, transpose: bool = False) -> Tensor:
        out = torch.zeros_like(B)
        for panel in blocks(len(L), _PANEL):
            strip = L[panel, : panel.stop].tril(panel.start)
            if transpose:
                out[:, : panel.stop] += B[:, panel] @ strip
            else:
                out[:, panel] = B[:, : panel.stop] @ strip.T
        return B.copy_(out)

    def invert_lower(self, L: Tensor) -> Tensor:
        # This is forward substitution on the identity. Finished rows overwrite those of L.
        L = L.clone()
        for panel in blocks(len(L), _PANEL):
            start, stop = panel.start, panel.stop
            right = L.new_zeros((stop - start, stop))
            right[:, :start] -= L[panel, :start] @ L[:start, :start]
            right[:, panel].diagonal().fill_(1)
            L[panel, :stop] = solve_triangular(L[panel, panel], right, upper=False)
            L[panel, stop:] = 0
        return L

    def eigh(self, A: Tensor) -> tuple[Array, Tensor]:
        values, vectors = torch.linalg.eigh(A, UPLO="L")
        return self.to_numpy(values), vectors.T.contiguous()

    def symmetric(self, A: Tensor) -> Tensor:
        return A.tril().add_(A.tril(-1).T)

    def argsort(self, values: Tensor) -> Tensor:
        return torch.argsort(values, stable=True)


def _find_gpu(name: str) -> torch.device:
    if not torch.cuda.is_available():
        cause = (
            "PyTorch finds none. Check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES"
            if torch.backends.cuda.is_built()
            else f"PyTorch {torch.__version__} was built without CUDA. Install a CUDA build"
        )
        raise MissingGpu(f"{option('device', name)} needs a CUDA GPU, and {cause}. {use_the_cpu()}")
    count = torch.cuda.device_count()
    number = torch.cuda.current_device() if name == "cuda" else int(name.removeprefix("cuda:"))
    if number >= count:
        raise MissingGpu(
            f"device={name!r} does not exist: the last card here is 'cuda:{count - 1}'. Name that "
            f"one or an earlier one. {use_the_cpu()}"
        )
    return torch.device("cuda", number)
