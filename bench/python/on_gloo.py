"""torch.distributed on Gloo, which sends only whole tensors.

Pages are gathered into a few reused buffers and scattered from as many, a piece at a time, so that
gathering, sending and scattering overlap and the pieces stay in the cache.
"""

from typing import Any

import torch
import torch.distributed as dist

from python.pool import Pages
from python.side import Role, Side

PIECE_BYTES = 4 << 20
BUFFERS = 4


class End(Side):
    def __init__(self, role: Role) -> None:
        super().__init__(role)
        torch.set_num_threads(1)
        self.store = f"file://{role.folder}/store"
        self.pages = torch.from_numpy(self.pool).view(self.case.pages, -1)
        if self.case.pages > 1:
            self.step = PIECE_BYTES // self.case.page_bytes
            shape = (BUFFERS, self.step, self.pages.shape[1])
            self.buffers = torch.zeros(shape, dtype=torch.int64)

    def card(self) -> Any:
        return None

    def connect(self, card: Any) -> None:
        dist.init_process_group("gloo", self.store, world_size=2, rank=0 if self.sends else 1)

    def move(self, source: Pages, target: Pages) -> None:
        if self.case.pages > 1:
            lists = torch.split(torch.from_numpy(source if self.sends else target), self.step)
            (self._gather_and_send if self.sends else self._receive_and_scatter)(lists)
        elif self.sends:
            dist.send(self.pages, 1)
        else:
            dist.recv(self.pages, 0)

    def _buffer(self, number: int, pages: torch.Tensor) -> torch.Tensor:
        return self.buffers[number % BUFFERS, : len(pages)]

    def _gather_and_send(self, lists: tuple[torch.Tensor, ...]) -> None:
        pending: list[Any] = []
        for number, pages in enumerate(lists):
            if len(pending) == BUFFERS:
                pending.pop(0).wait()
            piece = torch.index_select(self.pages, 0, pages, out=self._buffer(number, pages))
            pending.append(dist.isend(piece, 1))
        for work in pending:
            work.wait()

    def _receive_and_scatter(self, lists: tuple[torch.Tensor, ...]) -> None:
        pending: list[Any] = [
            dist.irecv(self._buffer(number, pages), 0)
            for number, pages in enumerate(lists[:BUFFERS])
        ]
        for number, pages in enumerate(lists):
            pending.pop(0).wait()
            # NumPy scatters whole rows, and so faster than index_copy_().
            self.pages.numpy()[pages.numpy()] = self._buffer(number, pages).numpy()
            if number + BUFFERS < len(lists):
                pending.append(dist.irecv(self._buffer(number, lists[number + BUFFERS]), 0))
