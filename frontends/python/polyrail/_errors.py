"""The exceptions, and which status gives which."""

import threading

_exiting_thread: int | None = None


class Error(Exception):
    """Something that polyrail could not do. A bad argument is a TypeError or ValueError instead.

    `status` names the cause in one word, such as "peer_dead". Later releases may add words.
    """

    def __init__(self, message: str, status: str) -> None:
        super().__init__(message)
        self.status = status

    def __reduce__(self) -> tuple[type["Error"], tuple[str, str]]:
        return type(self), (str(self), self.status)


class TimedOutError(Error, TimeoutError):
    """A wait ended first. What it waited for has not ended, and its buffer is still in use."""


class CancelledError(Error):
    """The transfer was ended by cancel(), remove_peer() or close(), on either side."""


class PeerError(Error, ConnectionError):
    """The peer has died, left, refused us or is out of reach. add_peer() lets it start afresh."""


class RegionError(Error):
    """The key, rights or bounds of a region forbid the transfer. The peer stays usable."""


class BusyError(Error):
    """Too many transfers are under way, so nothing was posted. Wait for one, and try again."""


class ClosedError(Error):
    """The endpoint was closed, or the object was made before a fork and belongs to the parent."""


_STATUSES: dict[str, tuple[type[Error], str]] = {
    "busy": (BusyError, "too many transfers are under way; wait for one, and try again"),
    "timed_out": (TimedOutError, "the time ran out"),
    "unfenced": (TimedOutError, "a stopped peer may still use the memory"),
    "truncated": (Error, "the message is larger than the buffer"),
    "cancelled": (CancelledError, "it was cancelled"),
    "withdrawn": (CancelledError, "the other side cancelled it"),
    "unknown_peer": (PeerError, "the peer was removed"),
    "peer_dead": (PeerError, "the peer's process or endpoint is gone"),
    "peer_closed": (PeerError, "the peer closed its endpoint, or removed ours"),
    "peer_unreachable": (PeerError, "no link to the peer works"),
    "peer_reset": (PeerError, "the peer lives, but had given up on us"),
    "refused": (PeerError, "the peer did not accept the secret in its address"),
    "incompatible": (PeerError, "the peer has no version in common with us"),
    "protocol_error": (PeerError, "the peer sent something impossible"),
    "unsupported": (Error, "the peer or the memory does not support this"),
    "out_of_resources": (Error, "memory or descriptors ran out, or a limit was reached"),
    "closed": (ClosedError, "the endpoint is closed"),
    "forked": (ClosedError, "this object belongs to the parent process; make a new one after fork"),
    "damaged_key": (RegionError, "the bytes are not a key"),
    "foreign_key": (RegionError, "the key is to a region that this peer does not own"),
    "revoked": (RegionError, "the region was revoked"),
    "stale_key": (RegionError, "the region was revoked"),
    "unknown_region": (RegionError, "the remote was closed, or the peer has no such region"),
    "access_denied": (RegionError, "the region was exposed without this right"),
    "out_of_bounds": (
        RegionError,
        "a byte or page lies outside its region, buffer or layer; or there are more layers than "
        "buffers, or a layer_stride cuts across them",
    ),
    "slow_path": (Error, "strict mode forbids the slower path that this would take"),
    "bad_address": (Error, "the buffer was unmapped or freed, or runs past its allocation"),
    "device_error": (Error, "a call to the CUDA driver failed, here or at the peer; see the log"),
    "stream_capturing": (Error, "the CUDA stream to wait for is capturing a graph"),
}


def begin_exit() -> None:
    """From now on, other threads end quietly when they find their endpoint closed."""
    global _exiting_thread
    _exiting_thread = threading.get_ident()


def describe(status: str, detail: str = "") -> str:
    meaning = _STATUSES[status][1] if status in _STATUSES else "the operation failed"
    return f"{detail or meaning} ({status})"


def exception_for(status: str, detail: str) -> BaseException:
    """What the extension raises. An empty `detail` stands for the status's usual meaning."""
    if _exiting_thread not in (None, threading.get_ident()):
        return SystemExit()
    kind = _STATUSES[status][0] if status in _STATUSES else Error
    return kind(describe(status, detail), status)
