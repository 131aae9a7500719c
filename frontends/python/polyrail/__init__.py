"""Moves tensors and KV caches between processes and GPUs, over every link a machine has.

Make an `Endpoint` in each process, and carry its `address` to the others by any means. Then send
messages, or `expose` memory for peers to read and write.
"""

from . import _process
from ._core import (
    Context,
    Endpoint,
    Inbox,
    Memory,
    Peer,
    Pointer,
    Region,
    Remote,
    Transfer,
    allocate,
    default_context,
    expose,
)
from ._core import __version__ as __version__
from ._errors import (
    BusyError,
    CancelledError,
    ClosedError,
    Error,
    PeerError,
    RegionError,
    TimedOutError,
)
from ._records import CloseReport, Event, Grid, Notification, Path, PeerInfo, RailInfo
from ._statistics import LinkInfo, PeerTraffic, RailTraffic, Statistics

__all__ = [
    "BusyError",
    "CancelledError",
    "CloseReport",
    "ClosedError",
    "Context",
    "Endpoint",
    "Error",
    "Event",
    "Grid",
    "Inbox",
    "LinkInfo",
    "Memory",
    "Notification",
    "Path",
    "Peer",
    "PeerError",
    "PeerInfo",
    "PeerTraffic",
    "Pointer",
    "RailInfo",
    "RailTraffic",
    "Region",
    "RegionError",
    "Remote",
    "Statistics",
    "TimedOutError",
    "Transfer",
    "allocate",
    "default_context",
    "expose",
]

# Tracebacks and pickles then name the public place, and not a file that may move.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__

_process.install_hooks()
