"""An endpoint's counters, and their form for Prometheus."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._core import Peer


def _counter(name: str, meaning: str) -> Any:
    return field(metadata={"metric": (f"{name}_total", "counter", meaning)})


def _gauge(name: str, meaning: str) -> Any:
    return field(metadata={"metric": (name, "gauge", meaning)})


@dataclass(frozen=True, slots=True)
class RailTraffic:
    """What one rail has carried. A direct copy is counted only by the side that asked for it."""

    name: str
    links: int = _gauge("links", "Links that are up")
    suspect_links: int = _gauge("suspect_links", "Links that are up, but have fallen silent")
    lost_links: int = _counter("lost_links", "Links that were up, and have failed")
    bytes_sent: int = _counter("sent_bytes", "Payload sent")
    bytes_received: int = _counter("received_bytes", "Payload received")
    bytes_direct: int = _counter("direct_bytes", "Payload copied straight between two buffers")
    bytes_repeated: int = _counter("repeated_bytes", "Copies of slow or lost payload, and probes")


@dataclass(frozen=True, slots=True)
class LinkInfo:
    """One rail's connection to a peer. The rate and the round trip (seconds) are 0 if unknown."""

    rail: str
    far_end: str
    suspect: bool
    bytes_per_second: int
    round_trip: float


@dataclass(frozen=True, slots=True)
class PeerTraffic:
    """What has passed between the endpoint and one peer, since they last connected afresh."""

    peer: Peer
    links: list[LinkInfo]
    bytes_sent: int = _counter("sent_bytes", "Payload sent")
    bytes_received: int = _counter("received_bytes", "Payload received")
    writes: int = _counter("writes", "Writes that succeeded")
    reads: int = _counter("reads", "Reads that succeeded")
    failures: int = _counter("failures", "Reads and writes that failed or were cancelled")
    unfinished: int = _gauge("unfinished", "Reads and writes that have not ended")
    notifications: int = _counter("notifications", "Notifications that came from the peer")
    fallbacks: int = _counter("fallbacks", "Transfers for which a faster path was refused")


@dataclass(frozen=True, slots=True)
class Statistics:
    """An endpoint's traffic by rail, and by peer that is connected or connecting."""

    rails: list[RailTraffic]
    peers: list[PeerTraffic]

    def prometheus(self, labels: Mapping[str, str] | None = None) -> str:
        """The counters in Prometheus's text format, each with these further labels."""
        shared = dict(labels or {})
        for name in shared:
            if name in ("rail", "peer") or not re.fullmatch(r"(?!__)[A-Za-z_][A-Za-z0-9_]*", name):
                raise ValueError(f"{name!r} cannot be the name of a label")
        rails = {rail.name: rail for rail in self.rails}
        peers = {str(peer.peer.index): peer for peer in self.peers}
        return "".join([*_families("rail", rails, shared), *_families("peer", peers, shared)])


def _families(
    label: str, rows: Mapping[str, RailTraffic | PeerTraffic], shared: Mapping[str, str]
) -> Iterator[str]:
    for column in fields(next(iter(rows.values()))) if rows else ():
        if "metric" not in column.metadata:
            continue
        suffix, kind, meaning = column.metadata["metric"]
        metric = f"polyrail_{label}_{suffix}"
        yield f"# HELP {metric} {meaning}.\n# TYPE {metric} {kind}\n"
        for key, row in rows.items():
            pairs = (f'{name}="{_escaped(text)}"' for name, text in {**shared, label: key}.items())
            yield f"{metric}{{{','.join(pairs)}}} {getattr(row, column.name)}\n"


def _escaped(text: str) -> str:
    return str(text).replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
