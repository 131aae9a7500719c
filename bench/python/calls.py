"""What one call costs, with transfers so small that next to all of it is the binding's.

One thread drives two endpoints over shm. A figure is the whole call, with the library's own work
and the loop around it, so the binding's share is less.
"""

import json
import time
from collections.abc import Iterator
from statistics import median
from typing import Any

import numpy as np
import polyrail
import torch
from runners import RunError

BATCH = 64
BATCHES = 200
PAYLOAD = b"polyrail"


def buffers() -> dict[str, Any]:
    array = np.frombuffer(bytearray(PAYLOAD), np.uint8)
    return {
        "pointer": polyrail.Pointer(array.ctypes.data, array.nbytes, owner=array),
        "bytes": PAYLOAD,
        "numpy": array,
        "torch": torch.from_numpy(array),
    }


class Calls:
    def __init__(self, ours: polyrail.Endpoint, theirs: polyrail.Endpoint) -> None:
        self.ours, self.theirs = ours, theirs
        self.target = np.frombuffer(memoryview(polyrail.allocate(len(PAYLOAD))), np.uint8)
        self.region = polyrail.expose(self.target)
        self.peer = ours.add_peer(theirs.address)
        self.remote = ours.import_region(self.peer, self.region.key)
        self.buffers = buffers()

    def batches(self) -> Iterator[tuple[str, float]]:
        """The nanoseconds for BATCH of each call."""
        ours, theirs, peer, remote = self.ours, self.theirs, self.peer, self.remote
        target, batch, now = self.target, range(BATCH), time.perf_counter_ns
        for kind, buffer in self.buffers.items():
            start = now()
            posted = [ours.write(buffer, remote) for _ in batch]
            yield f"write-{kind}", now() - start
            self._finish(posted)

        array, pages, size = self.buffers["numpy"], np.zeros(1, np.int64), len(PAYLOAD)
        start = now()
        posted = [ours.write_pages(array, pages, remote, pages, size) for _ in batch]
        yield "write-pages", now() - start
        self._finish(posted)

        start = now()
        receives = [theirs.receive(None, target) for _ in batch]
        yield "receive", now() - start
        start = now()
        posted = [ours.send(peer, array) for _ in batch]
        yield "send", now() - start
        start = now()
        for transfer in receives:
            transfer.wait()
        yield "wait", now() - start  # Each message has come by now.
        self._finish(posted)

    def _finish(self, posted: list[polyrail.Transfer]) -> None:
        moved = {transfer.wait(10) for transfer in posted}
        posted.clear()  # so that the next batch does not pay for freeing this one
        if moved != {len(PAYLOAD)} or self.target.tobytes() != PAYLOAD:
            raise RunError("wrong bytes arrived")
        self.target.fill(0)


def call_costs() -> dict[str, float]:
    """Nanoseconds for each call: the median of its batches, which take turns with the others'."""
    samples: dict[str, list[float]] = {}
    with polyrail.Endpoint() as ours, polyrail.Endpoint() as theirs:
        calls = Calls(ours, theirs)
        for _ in range(BATCHES):
            for name, nanoseconds in calls.batches():
                samples.setdefault(name, []).append(nanoseconds / BATCH)
    return {name: median(times) for name, times in samples.items()}


if __name__ == "__main__":
    print(json.dumps(call_costs()))
