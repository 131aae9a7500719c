"""polyrail, with its default settings but for the choice of TCP."""

from typing import Any

import numpy as np
import polyrail
from runners import RunError

from python.pool import Pages, Pool
from python.side import Role, Side


def check_rail(endpoint: polyrail.Endpoint, kind: str) -> None:
    """Raises unless rails of this kind, and no others, have carried the endpoint's payload."""
    rails = endpoint.statistics().rails
    used = {rail.name.partition(":")[0] for rail in rails if rail.bytes_sent or rail.bytes_received}
    if used != {kind}:
        raise RunError(f"it should use {kind}, but used {sorted(used)}")


class End(Side):
    def __init__(self, role: Role) -> None:
        super().__init__(role)
        self.endpoint = polyrail.Endpoint()
        self.region = polyrail.expose(self.pool, "w")

    def allocate(self, words: int) -> Pool:
        if self.options.get("allocate"):
            return np.frombuffer(memoryview(polyrail.allocate(8 * words)), np.int64)
        return super().allocate(words)

    def card(self) -> Any:
        return self.endpoint.address, self.region.key

    def connect(self, card: Any) -> None:
        address, key = card
        self.remote = self.endpoint.import_region(self.endpoint.add_peer(address), key)

    def move(self, source: Pages, target: Pages) -> None:
        if not self.sends:
            while not self.endpoint.notifications.poll():
                pass
        elif self.case.pages == 1:
            self.endpoint.write(self.pool, self.remote, notify=1).wait()
        else:
            size = self.case.page_bytes
            self.endpoint.write_pages(self.pool, source, self.remote, target, size, notify=1).wait()

    def check_route(self) -> None:
        if self.sends:
            check_rail(self.endpoint, self.case.rail)
