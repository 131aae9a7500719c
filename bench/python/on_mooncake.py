"""Mooncake's transfer engine: the receiver reads batches of addresses, with no metadata server."""

import os
from typing import Any

from mooncake.engine import TransferEngine
from runners import RunError

from python.pool import Pages
from python.side import Role, Side

HOST = "127.0.0.1"
# What its TCP transport queues for one peer. A much longer batch fails.
BATCH = 1024


def require(status: int, what: str) -> None:
    if status != 0:
        raise RunError(f"{what} returned {status}")


class End(Side):
    def __init__(self, role: Role) -> None:
        super().__init__(role)
        self.engine = TransferEngine()
        require(self.engine.initialize(HOST, "P2PHANDSHAKE", "tcp", ""), "initialize")
        require(self.engine.register_memory(self.pool.ctypes.data, self.pool.nbytes), "register")
        # The caller spins while the engine's thread works. On one core it has to give way.
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))

    def card(self) -> Any:
        return f"{HOST}:{self.engine.get_rpc_port()}", self.pool.ctypes.data

    def connect(self, card: Any) -> None:
        self.peer, self.their_address = card

    def move(self, source: Pages, target: Pages) -> None:
        if self.sends:
            return  # the engine's thread serves
        size = self.case.page_bytes
        local = (self.pool.ctypes.data + target * size).tolist()
        remote = (self.their_address + source * size).tolist()
        for start in range(0, len(local), BATCH):
            ours, theirs = local[start : start + BATCH], remote[start : start + BATCH]
            status = self.engine.batch_transfer_sync_read(
                self.peer, ours, theirs, [size] * len(ours)
            )
            require(status, "the transfer")
