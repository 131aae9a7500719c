"""An end's memory, and the contents by which a transfer is checked.

A pool is an array of 64-bit words: NumPy's, or a PyTorch tensor on any device. The two are filled
and checked by the same code, where they lie. Only a tensor needs PyTorch to be installed.
"""

import importlib
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray
from runners import RunError

Pool = Any
Pages = NDArray[np.int64]

ODD = 0x1E3779B97F4A7C15  # Products wrap around, so multiplying by it keeps words distinct.
HOST_STEP_WORDS = 1 << 15  # Filling and checking stay in the cache.
GPU_STEP_WORDS = 1 << 24  # A step is long beside the launch of its kernels.


def make_pool(words: int, device: str | None) -> Pool:
    if device is None:
        return np.empty(words, np.int64)
    torch = importlib.import_module("torch")
    return torch.empty(words, dtype=torch.int64, device=device)


def is_on_gpu(pool: Pool) -> bool:
    return bool(getattr(pool, "is_cuda", False))


def address_of(pool: Pool) -> int:
    return int(pool.ctypes.data if isinstance(pool, np.ndarray) else pool.data_ptr())


def fill(pool: Pool) -> None:
    """No two words are equal, and none is zero."""
    step = _step_words(pool)
    for start in range(0, len(pool), step):
        part = pool[start : start + step]
        part[:] = _contents(pool, start, len(part))
    _settle(pool)


def clear(pool: Pool) -> None:
    pool[:] = 0
    _settle(pool)


def claim_gpu(pool: Pool) -> None:
    """Runs a kernel, so that the GPU has switched to this process before a transfer is timed."""
    if is_on_gpu(pool):
        pool[:1].add_(0)
        _settle(pool)


def check(pool: Pool, source: Pages, target: Pages) -> None:
    """Every page of the pool must hold what fill() gave the sender's page that was bound for it."""
    pages = pool.reshape(len(target), -1)
    words = pages.shape[1]
    starts = np.empty(len(target), np.int64)
    starts[target] = source * words
    first = _library(pool).asarray(starts, device=pool.device)
    columns = min(words, _step_words(pool))
    rows = _step_words(pool) // columns
    within = _contents(pool, 0, columns)
    for row in range(0, len(pages), rows):
        for column in range(0, words, columns):
            part = pages[row : row + rows, column : column + columns]
            expected = (first[row : row + rows, None] + column) * ODD + within[: part.shape[1]]
            if not (part == expected).all():
                raise RunError(f"wrong bytes arrived, in page {row} or one of the next {rows}")


def _contents(pool: Pool, start: int, words: int) -> Pool:
    return _library(pool).arange(start + 1, start + 1 + words, device=pool.device) * ODD


def _library(pool: Pool) -> ModuleType:
    return np if isinstance(pool, np.ndarray) else importlib.import_module("torch")


def _step_words(pool: Pool) -> int:
    return GPU_STEP_WORDS if is_on_gpu(pool) else HOST_STEP_WORDS


def _settle(pool: Pool) -> None:
    """Waits for the pool's kernels, as a peer's transfer would not."""
    if is_on_gpu(pool):
        _library(pool).cuda.synchronize()
