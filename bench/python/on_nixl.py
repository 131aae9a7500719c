"""NIXL on UCP: each pool is described and prepared once, and a transfer selects by index."""

from pathlib import Path
from typing import Any

import numpy as np
from nixl import nixl_agent, nixl_agent_config
from runners import RunError

from python.pool import Pages, address_of, claim_gpu, is_on_gpu
from python.side import Role, Side


class End(Side):
    def __init__(self, role: Role) -> None:
        super().__init__(role)
        self.operation = self.options.get("operation", "WRITE")
        self.initiates = self.sends == (self.operation == "WRITE")
        claim_gpu(self.pool)  # UCX takes the CUDA context that is current.
        # Both ends poll, so a progress thread would only compete with them.
        config = nixl_agent_config(enable_prog_thread=False, backends=[])
        self.agent = nixl_agent("sender" if self.sends else "receiver", config)
        self.agent.create_backend("UCX", self.options.get("backend", {}))
        self.memory = "VRAM" if is_on_gpu(self.pool) else "DRAM"
        self.agent.register_memory([(address_of(self.pool), self.case.bytes, 0, "")], self.memory)

    def card(self) -> Any:
        return self.agent.get_agent_metadata(), address_of(self.pool)

    def connect(self, card: Any) -> None:
        metadata, address = card
        peer = self.agent.add_remote_agent(metadata)
        if self.initiates:
            self.ours = self._prepare("NIXL_INIT_AGENT", address_of(self.pool))
            self.theirs = self._prepare(peer, address)

    def _prepare(self, owner: str, address: int) -> Any:
        # One strided descriptor: address, length, device, stride and count.
        size = self.case.page_bytes
        pool = np.array([[address, size, 0, size, self.case.pages]], np.uint64)
        return self.agent.prep_xfer_dlist(owner, pool, self.memory)

    def move(self, source: Pages, target: Pages) -> None:
        if not self.initiates:
            while not self.agent.get_new_notifs():
                pass
            return
        ours, theirs = (source, target) if self.sends else (target, source)
        step = self.options.get("batch", len(ours))
        for start in range(0, len(ours), step):
            handle = self.agent.make_prepped_xfer(
                self.operation,
                self.ours,
                ours[start : start + step].astype(np.int32),
                self.theirs,
                theirs[start : start + step].astype(np.int32),
                notif_msg=b"done" if start + step >= len(ours) else b"",
            )
            state = self.agent.transfer(handle)
            while state == "PROC":
                state = self.agent.check_xfer_state(handle)
            if state != "DONE":
                raise RunError(f"the transfer ended as {state}")
            handle.release()

    def check_route(self) -> None:
        # A preload that fails costs only a warning, and UCX would then be timed under our name.
        threads = {name.read_text().strip() for name in Path("/proc/self/task").glob("*/comm")}
        if ("polyrail" in threads) != self.options.get("preloaded", False):
            raise RunError(f"NIXL is on the wrong library, as its threads show: {sorted(threads)}")
