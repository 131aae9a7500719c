"""Moves PyTorch tensors between two processes, with each of PyTorch's two allocators.

usage: tensors_test.py SHIM_LIBRARY [cuda|cpu]

With `cpu` it checks only itself and the shim. The status is 77 if PyTorch cannot be used.
"""

import contextlib
import ctypes
import importlib
import multiprocessing
import os
import sys
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

SKIPPED = 77
NO_STREAM = -1
MIB = 1 << 20
ALLOCATORS = ("expandable_segments:False", "expandable_segments:True")
# Long enough that a send which did not wait for the stream would read too soon.
SLOW_CYCLES = 200_000_000

try:
    torch: Any = importlib.import_module("torch")
except ImportError as error:
    print(f"PyTorch cannot be imported: {error}")
    sys.exit(SKIPPED)


class Side:
    """Both processes run each case. A seed gives both the same contents."""

    def __init__(self, library: str, device: str, line: Connection, sends: bool) -> None:
        self.shim = ctypes.CDLL(library)
        self.shim.shim_bytes_over_ipc.restype = ctypes.c_uint64
        self.device, self.line, self.sends = device, line, sends
        self.on_gpu = device == "cuda"
        self.shim.shim_open.restype = ctypes.c_char_p
        line.send(self.shim.shim_open())
        self.call("connect", line.recv())

    def call(self, name: str, *arguments: Any) -> None:
        function = getattr(self.shim, f"shim_{name}")
        function.restype = ctypes.c_char_p
        answer = function(*(ctypes.c_int64(a) if isinstance(a, int) else a for a in arguments))
        if answer != b"ok":
            raise AssertionError(f"{name}: {answer.decode()}")

    def meet(self) -> None:
        self.line.send(None)
        self.line.recv()

    def stream(self) -> int:
        return int(torch.cuda.current_stream().cuda_stream) if self.on_gpu else NO_STREAM

    def contents(self, count: int, seed: int, dtype: Any = None) -> Any:
        generator = torch.Generator(self.device).manual_seed(seed)
        values = torch.randint(1, 120, (count,), generator=generator, device=self.device)
        return values.to(dtype or torch.uint8)

    @contextlib.contextmanager
    def over_ipc(self, size: int) -> Iterator[None]:
        before = self.shim.shim_bytes_over_ipc()
        yield
        moved = self.shim.shim_bytes_over_ipc() - before
        if self.on_gpu and size >= MIB and moved != size:
            raise AssertionError(f"{moved} of {size} bytes went over cuda_ipc")

    def transfer(self, tensor: Any) -> None:
        """Sends the tensor, or receives into a new one and compares the two."""
        with self.over_ipc(tensor.nbytes):
            if self.sends:
                self.call("send", tensor.data_ptr(), tensor.nbytes, self.stream())
                return
            got = torch.zeros_like(tensor)
            self.call("receive", got.data_ptr(), got.nbytes, self.stream())
        if not torch.equal(got, tensor):
            raise AssertionError(f"a tensor of {tensor.nbytes} bytes arrived wrong")


def tensors_and_views(side: Side) -> None:
    """The largest spans several of the 20 MiB blocks of an expandable segment."""
    for count in (1, 1000, 300_001, 40 * MIB):
        for dtype in (torch.uint8, torch.bfloat16, torch.float32):
            tensor = side.contents(count + 3, count, dtype)
            side.transfer(tensor)
            side.transfer(tensor[3:])


def a_result_that_is_still_being_computed(side: Side) -> None:
    result = side.contents(4 * MIB, 1)
    if not (side.sends and side.on_gpu):
        side.transfer(result)
        return
    tensor = torch.zeros_like(result)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SLOW_CYCLES)
        tensor.copy_(result)
        side.transfer(tensor)


def memory_that_went_back_to_the_driver(side: Side) -> None:
    for seed in range(4):
        side.transfer(side.contents(64 * MIB, seed))
        torch.cuda.empty_cache()


def pages_of_a_kv_cache(side: Side) -> None:
    pages, page_bytes, count = 8192, 16384, 3000
    source = side.contents(pages * page_bytes, 1).view(pages, page_bytes)
    ours, theirs = (
        torch.randperm(pages, generator=torch.Generator().manual_seed(seed))[:count].int()
        for seed in (1, 2)
    )
    if side.sends:
        side.meet()
        with side.over_ipc(count * page_bytes):
            where = (source.data_ptr(), source.nbytes, side.stream())
            side.call("write_pages", *where, ours.data_ptr(), theirs.data_ptr(), count, page_bytes)
        side.meet()
        return
    cache, expected = torch.zeros_like(source), torch.zeros_like(source)
    expected[theirs.long()] = source[ours.long()]
    if side.on_gpu:
        torch.cuda.synchronize()
    side.call("expose", cache.data_ptr(), cache.nbytes)
    side.meet()
    side.meet()
    side.call("revoke")
    if not torch.equal(cache, expected):
        raise AssertionError("pages landed wrong")


def play(library: str, device: str, line: Connection, sends: bool) -> None:
    side = Side(library, device, line, sends)
    for case in (
        tensors_and_views,
        a_result_that_is_still_being_computed,
        memory_that_went_back_to_the_driver,
        pages_of_a_kv_cache,
    ):
        case(side)
        side.meet()
        if sends:
            print(f"  ok: {case.__name__}", flush=True)
    side.call("close")


def passes(library: str, device: str, allocator: str) -> bool:
    print(f"PyTorch {torch.__version__} on {device}, {allocator}", flush=True)
    # Two names for one setting, of which the caller may have set either.
    os.environ.pop("PYTORCH_ALLOC_CONF", None)
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = allocator
    spawner = multiprocessing.get_context("spawn")
    lines = spawner.Pipe()
    sides = [spawner.Process(target=play, args=(library, device, lines[i], i == 0)) for i in (0, 1)]
    for side, line in zip(sides, lines, strict=True):
        side.start()
        line.close()  # so that a side which fails ends the other's wait
    for side in sides:
        side.join()
    return all(side.exitcode == 0 for side in sides)


def main() -> int:
    if len(sys.argv) < 2 or sys.argv[2:] not in ([], ["cuda"], ["cpu"]):
        sys.exit(__doc__)
    library, device = [*sys.argv[1:], "cuda"][:2]
    if device == "cuda" and not torch.cuda.is_available():
        print(f"PyTorch {torch.__version__} finds no GPU")
        return SKIPPED
    results = [passes(library, device, allocator) for allocator in ALLOCATORS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
