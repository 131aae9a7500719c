"""Plain values. Later releases may add fields, so read them by name."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._core import Peer


@dataclass(frozen=True, slots=True, kw_only=True)
class Grid:
    """Where one side's pages lie, in bytes.

    Page `p` of layer `l` starts at `start + l * layer_stride + p * page_stride`. A `page_stride`
    of 0 stands for the page size. With several layers and a `layer_stride` of 0, layer `l` is
    buffer `l` of that side's region, and `start` counts from the beginning of each.
    """

    start: int = 0
    page_stride: int = 0
    layer_stride: int = 0


@dataclass(frozen=True, slots=True)
class CloseReport:
    """What close() left open.

    `undelivered` counts the transfers that are not known to have arrived, and `unfenced` those
    whose buffer a stopped peer may still touch. Each of the latter is done once it no longer can.
    """

    undelivered: int
    unfenced: int


@dataclass(frozen=True, slots=True)
class Notification:
    """A peer's `notify` value. It follows a transfer of `nbytes`, which is 0 if it came alone."""

    peer: Peer
    value: int
    nbytes: int


@dataclass(frozen=True, slots=True)
class Event:
    """What happened to a link or a peer.

    `kind` is "link_up", "link_suspect", "link_down", "peer_up" or "peer_down"; skip any other.
    `rail` is that of a link, `detail` is for people, and `status` is what a lost peer's transfers
    end with. `time` is on the clock of time.monotonic(). `missed` counts the events just before
    this one that were dropped unread.
    """

    kind: str
    peer: Peer
    rail: str
    detail: str
    status: str
    time: float
    missed: int


@dataclass(frozen=True, slots=True)
class Path:
    """How a transfer would travel: on which `rail` ("shm", "tcp:eth0") and by which `method`.

    It is `direct` if it is copied straight between the two sides' memory, and a `fallback` if a
    faster path was refused. `reason` says why no faster one is taken, if there is one.
    """

    rail: str
    method: str
    direct: bool
    fallback: bool
    reason: str


@dataclass(frozen=True, slots=True)
class PeerInfo:
    """A peer's address, and its `status`: "ok", or how it failed, with the cause in `detail`."""

    address: bytes
    status: str
    detail: str


@dataclass(frozen=True, slots=True)
class RailInfo:
    """A rail that was looked for. `detail` says what it offers, or why it is absent."""

    name: str
    available: bool
    detail: str
