"""One inference engine's use of the stock NIXL wheel. It knows nothing of polyrail.

It sets NIXL up as vLLM does: a region for each layer of a paged cache, a descriptor for each page,
and lists that are prepared once. The test calls its methods through a Unix socket.
"""

import os
import sys
import uuid
from multiprocessing.connection import Client
from typing import Any

import numpy as np
from nixl import nixl_agent, nixl_agent_config
from numpy.typing import NDArray

LAYERS = 4
PAGES = 2048  # in all the layers
ODD = 0x1E3779B97F4A7C15  # Products wrap around, so multiplying by it keeps words distinct.


def chosen_pages(seed: int, count: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Gives the source's pages, and the target's that they go to."""
    shuffle = np.random.default_rng(seed).permutation
    return shuffle(PAGES)[:count].astype(np.int32), shuffle(PAGES)[:count].astype(np.int32)


class Engine:
    def __init__(self, page_bytes: int, threads: int) -> None:
        config = nixl_agent_config(num_threads=threads, capture_telemetry=True)
        self.agent = nixl_agent(str(uuid.uuid4()), config)
        self.page_bytes = page_bytes
        self.cache = np.zeros((PAGES, page_bytes // 8), np.int64)
        layers = [(each.ctypes.data, each.nbytes, 0, "") for each in np.split(self.cache, LAYERS)]
        self.regions = self.agent.get_reg_descs(layers, "DRAM")
        self.agent.register_memory(self.regions, backends=["UCX"])
        self.ours = self._prepare("NIXL_INIT_AGENT", self.cache.ctypes.data)

    def _prepare(self, owner: str, address: int) -> Any:
        pages = [(address + page * self.page_bytes, self.page_bytes, 0) for page in range(PAGES)]
        return self.agent.prep_xfer_dlist(owner, self.agent.get_xfer_descs(pages, "DRAM"))

    def _contents(self, seed: int) -> NDArray[np.int64]:
        first = 1 + seed * self.cache.size
        words = np.arange(first, first + self.cache.size, dtype=np.int64)
        return (words * ODD).reshape(self.cache.shape)

    def pid(self) -> int:
        return os.getpid()

    def card(self) -> tuple[bytes, int]:
        return self.agent.get_agent_metadata(), self.cache.ctypes.data

    def connect(self, metadata: bytes, address: int) -> None:
        self.peer = self.agent.add_remote_agent(metadata)
        self.theirs = self._prepare(self.peer, address)

    def disconnect(self) -> None:
        self.agent.release_dlist_handle(self.theirs)
        self.agent.remove_remote_agent(self.peer)

    def fill(self, seed: int) -> None:
        self.cache[:] = self._contents(seed)

    def clear(self) -> None:
        self.cache[:] = 0

    def holds(self, seed: int, count: int) -> bool:
        """Whether just the chosen pages have arrived, from a peer that was filled by this seed."""
        source, target = chosen_pages(seed, count)
        expected = np.zeros_like(self.cache)
        expected[target] = self._contents(seed)[source]
        return bool(np.array_equal(self.cache, expected))

    def start(self, operation: str, seed: int, count: int) -> None:
        source, target = chosen_pages(seed, count)
        ours, theirs = (source, target) if operation == "WRITE" else (target, source)
        self.transfer = self.agent.make_prepped_xfer(
            operation, self.ours, ours, self.theirs, theirs, notif_msg=b"%d" % seed
        )
        self.agent.transfer(self.transfer)

    def state(self) -> str:
        return str(self.agent.check_xfer_state(self.transfer))

    def bytes_moved(self) -> int:
        return int(self.agent.get_xfer_telemetry(self.transfer).totalBytes)

    def release(self) -> None:
        self.agent.release_xfer_handle(self.transfer)

    def notifications(self) -> list[bytes]:
        return [note for notes in self.agent.get_new_notifs().values() for note in notes]

    def shut_down(self) -> None:
        self.agent.release_dlist_handle(self.ours)
        self.agent.deregister_memory(self.regions)


def serve(socket: str, page_bytes: int, threads: int) -> None:
    engine = Engine(page_bytes, threads)
    with Client(socket) as test:
        method = ""
        while method != "shut_down":
            method, arguments = test.recv()
            try:
                test.send(getattr(engine, method)(*arguments))
            except Exception as error:  # The test has no NIXL, and judges an error by its name.
                test.send(RuntimeError(f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
