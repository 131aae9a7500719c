# The extension's types. The build also takes its signatures and docstrings from here.
from collections.abc import AsyncIterator, Awaitable, Coroutine, Generator, Sequence
from types import TracebackType
from typing import Any, Generic, Literal, Protocol, TypeAlias, TypeVar, final

from typing_extensions import Buffer

from ._records import CloseReport, Event, Grid, Notification, Path, PeerInfo, RailInfo
from ._statistics import Statistics

class _DLPack(Protocol):
    def __dlpack__(self) -> Any: ...

class _HasStream(Protocol):
    @property
    def cuda_stream(self) -> int: ...

_Buffer: TypeAlias = Buffer | _DLPack | Pointer
_Buffers: TypeAlias = _Buffer | Sequence[_Buffer]
_Priority: TypeAlias = Literal["low", "normal", "high"] | None
_Indices: TypeAlias = Buffer | _DLPack | Sequence[int]
_Stream: TypeAlias = int | _HasStream | None
_Item = TypeVar("_Item")

__version__: str

@final
class Context:
    """A process's rails, settings and exposed memory. Most programs need only the default one."""

    def __init__(
        self,
        *,
        rails: str | None = None,
        strict: bool | None = None,
        peer_timeout: float | None = None,
        spin: float | None = None,
    ) -> None:
        """What is left out, like every other setting, comes from its POLYRAIL_* variable.

        `rails` selects, as in "shm,tcp:eth0". `strict` makes a slower fall-back an error.
        `peer_timeout` is how many seconds a peer may be out of reach before its transfers fail,
        and `spin` how many a wait polls before it sleeps.
        """

    def rails(self) -> list[RailInfo]:
        """Every rail that was looked for, present or not."""

    def settings(self) -> dict[str, str]:
        """The value in effect for each POLYRAIL_* variable."""

def default_context() -> Context:
    """The context that is used where none is given. Each process makes its own at first use."""

@final
class Pointer:
    """Host or GPU memory by its address, for use wherever a buffer is."""

    def __init__(self, address: int, nbytes: int, *, owner: object = None) -> None:
        """`owner` is kept alive while the memory is in use. Without one, that is up to you."""

    @property
    def address(self) -> int:
        """Of the first byte."""

    @property
    def nbytes(self) -> int:
        """The size."""

@final
class Memory:
    """Bytes from allocate(). View them with numpy.frombuffer() or torch.frombuffer().

    They are freed when the last view, region and transfer has gone.
    """

    def __len__(self) -> int: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

def allocate(nbytes: int, *, context: Context | None = None) -> Memory:
    """Zeroed host memory that peers on this host map, and so copy with no system call."""

@final
class Region:
    """Memory that peers may reach. Leaving a `with` block revokes it, and so does dropping it."""

    @property
    def key(self) -> bytes:
        """For a peer's import_region(). Share it as you would a password."""

    @property
    def nbytes(self) -> int:
        """The size of all its buffers."""

    def revoke(self, timeout: float | None = None) -> None:
        """Ends all access, and returns once no more bytes can land.

        Raises TimedOutError if a peer is stopped in the middle of a copy. Then call it again.
        """

    def __enter__(self) -> Region: ...
    def __exit__(self, kind: object, error: object, traceback: TracebackType | None, /) -> None: ...

def expose(
    buffer: _Buffers, access: Literal["r", "w", "rw", ""] = "rw", *, context: Context | None = None
) -> Region:
    """Lets whoever has the key read or write a buffer, or up to 1,024 as if laid end to end.

    Every endpoint of the context serves the region, while this process makes no calls. With an
    `access` of "", it is only good as our own side of write_pages() and read_pages().

    It waits for the work that a CUDA tensor's current stream has. Until the region is revoked,
    whatever would move the memory raises, such as PyTorch's resize_() and share_memory_().
    """

@final
class Peer:
    """Another endpoint, as one of ours knows it. It can be compared, and be the key of a dict."""

    @property
    def index(self) -> int:
        """A small number. That of a removed peer is given out again."""

@final
class Remote:
    """A peer's region, from import_region(). It closes when dropped, or after a `with` block."""

    @property
    def peer(self) -> Peer:
        """Its owner."""

    def close(self) -> None:
        """Forgets the region. Transfers that were posted go on."""

    def __enter__(self) -> Remote: ...
    def __exit__(self, kind: object, error: object, traceback: TracebackType | None, /) -> None: ...

@final
class Transfer(Coroutine[Any, None, int]):
    """An operation under way. Poll it with done(), wait() for it, or await it.

    It keeps its buffers alive, and once it is done nothing touches them again. It goes on when a
    wait times out or is interrupted; but the reads that its thread then drops are cancelled. So is
    any receive that is dropped before it was seen to be done. Cancelling a task that awaits it
    cancels it, unless asyncio.shield() is between them. A receive that is given up in these ways
    leaves its message for the next.

    The end of a `with` or `async with` block waits for it, and raises its Error. It is cancelled
    first if the block raised, if a wait for it ended early, or if it is a receive with no message.
    """

    def done(self) -> bool:
        """Makes progress, and tells whether it has ended, well or not. Never waits."""

    def wait(self, timeout: float | None = None) -> int:
        """Returns the number of bytes moved, or raises the transfer's Error, or TimedOutError."""

    def __await__(self) -> Generator[Any, None, int]: ...
    def cancel(self, *, force: bool = False) -> bool:
        """Asks it to end early, and returns False if it is too late. Wait for it afterwards.

        With `force`, it ends even where that loses a message, or cannot stop one from arriving.
        """

    @property
    def status(self) -> str:
        """As last seen: "pending"; "unfenced" while only a stopped peer keeps it from being done;
        then "ok", or the status of its Error.
        """

    @property
    def peer(self) -> Peer | None:
        """Once it is done, the other side: the sender of a received message."""

    @property
    def tag(self) -> int | None:
        """Once a send or receive is done, the message's tag."""

    def __enter__(self) -> Transfer: ...
    def __exit__(self, kind: object, error: object, traceback: TracebackType | None, /) -> None: ...
    def __aenter__(self) -> Awaitable[Transfer]: ...
    def __aexit__(
        self, kind: object, error: object, traceback: TracebackType | None, /
    ) -> Awaitable[None]: ...
    def send(self, value: None, /) -> Any:
        """For asyncio, to which a transfer is a coroutine."""

    def throw(self, error: BaseException, /) -> Any:  # type: ignore[override]
        """For asyncio, to which a transfer is a coroutine."""

    def close(self) -> None:
        """For asyncio, when it refuses a coroutine. Cancels the transfer if it can."""

    def _has_ended(self) -> bool: ...
    def _is_parked(self) -> bool: ...
    def _is_claimed(self) -> bool: ...
    def _give_up(self) -> None: ...
    def _begin_leaving(self, raised: bool, /) -> None: ...
    def _end_leaving(self, raised: bool, /) -> None: ...
    def _watch(self, bell: _Bell, token: int) -> bool: ...
    def _unwatch(self, token: int) -> None: ...

@final
class Inbox(Generic[_Item]):
    """An endpoint's notifications or events, oldest first. Each is handed out once.

    `await inbox` gives the next, and `async for` gives all until the endpoint closes.
    """

    def poll(self) -> list[_Item]:
        """Makes progress, and takes all that have arrived, or raises ClosedError. Never waits."""

    def wait(self, timeout: float | None = None) -> _Item:
        """Takes the next, or raises TimedOutError, or ClosedError once no more can come."""

    def __await__(self) -> Generator[Any, None, _Item]: ...
    def __aiter__(self) -> AsyncIterator[_Item]: ...
    def _watch(self, bell: _Bell, token: int) -> bool: ...
    def _unwatch(self, token: int) -> None: ...

@final
class Endpoint:
    """Where transfers are posted. Threads and event loops may share it. `with` closes it.

    A buffer is any C-contiguous object with the buffer protocol or DLPack, in host or CUDA memory,
    or a Pointer. It is never copied first. A list of buffers stands for them laid end to end.

    A transfer of a CUDA tensor starts after the work that its framework's current stream has now.
    Give `stream`, as a handle or a torch.cuda.Stream, to wait for another instead. A Pointer to
    GPU memory waits for the default stream.
    """

    def __init__(self, context: Context | None = None) -> None:
        """Opens the rails of the context, or of the default one."""

    @property
    def address(self) -> bytes:
        """For a peer's add_peer(). It holds a secret: share it as you would a password."""

    def add_peer(self, address: bytes) -> Peer:
        """Does no I/O. The same address gives the same peer, and lets a failed one start afresh."""

    def remove_peer(self, peer: Peer) -> None:
        """Cancels the peer's transfers, drops its unmatched messages, and disconnects."""

    def peer_info(self, peer: Peer) -> PeerInfo:
        """The peer's address, and whether and why it has failed."""

    def send(
        self,
        peer: Peer,
        buffer: _Buffers,
        tag: int = 0,
        *,
        stream: _Stream = None,
        priority: _Priority = None,
    ) -> Transfer:
        """Sends a message with a 64-bit tag. A large one is done only once it has been received.

        Where large transfers wait for the same links, a higher `priority` gets the larger share.
        """

    def receive(
        self,
        peer: Peer | None,
        buffer: _Buffers,
        tag: int | None = 0,
        *,
        stream: _Stream = None,
    ) -> Transfer:
        """Receives the next message from `peer` with `tag`. None stands for any peer, or any tag.

        A message that is larger than the buffer fills it, and fails as "truncated".
        """

    def import_region(self, peer: Peer, key: bytes) -> Remote:
        """Makes a peer's region usable, from its key. Does no I/O."""

    def write(
        self,
        buffer: _Buffers,
        remote: Remote,
        offset: int = 0,
        *,
        notify: int | None = None,
        stream: _Stream = None,
        priority: _Priority = None,
    ) -> Transfer:
        """Copies the buffer to `offset` bytes into a peer's region.

        It is done when every byte is visible there. If it succeeds, the peer then finds the
        64-bit `notify` in its `notifications`. Reads and writes are not ordered with each other.
        """

    def read(
        self,
        buffer: _Buffers,
        remote: Remote,
        offset: int = 0,
        *,
        notify: int | None = None,
        stream: _Stream = None,
        priority: _Priority = None,
    ) -> Transfer:
        """As write(), the other way: fills the buffer from a peer's region."""

    def write_pages(
        self,
        local: _Buffer | Region,
        local_pages: _Indices,
        remote: Remote,
        remote_pages: _Indices,
        page_bytes: int,
        *,
        layers: int = 1,
        local_grid: Grid | None = None,
        remote_grid: Grid | None = None,
        notify: int | None = None,
        stream: _Stream = None,
        priority: _Priority = None,
    ) -> Transfer:
        """Copies page `local_pages[i]` to page `remote_pages[i]`, in each layer, as one transfer.

        The indices are 32- or 64-bit integer arrays in host memory, or lists, and may be changed
        once this returns. For a cache with a tensor for each layer, expose() the tensors as one
        region on each side: a region's buffers are its layers, and the two sides' may differ in
        size. A side whose layers lie in one buffer gives their `layer_stride` in its grid.
        """

    def read_pages(
        self,
        local: _Buffer | Region,
        local_pages: _Indices,
        remote: Remote,
        remote_pages: _Indices,
        page_bytes: int,
        *,
        layers: int = 1,
        local_grid: Grid | None = None,
        remote_grid: Grid | None = None,
        notify: int | None = None,
        stream: _Stream = None,
        priority: _Priority = None,
    ) -> Transfer:
        """As write_pages(), the other way: from `remote_pages[i]` to `local_pages[i]`."""

    def write_batch(
        self,
        local: _Buffer,
        local_offsets: _Indices,
        remote: Remote,
        remote_offsets: _Indices,
        lengths: _Indices,
        *,
        notify: int | None = None,
        stream: _Stream = None,
        priority: _Priority = None,
    ) -> Transfer:
        """As write_pages(), for pieces of any size: the three arrays count bytes."""

    def read_batch(
        self,
        local: _Buffer,
        local_offsets: _Indices,
        remote: Remote,
        remote_offsets: _Indices,
        lengths: _Indices,
        *,
        notify: int | None = None,
        stream: _Stream = None,
        priority: _Priority = None,
    ) -> Transfer:
        """As write_batch(), the other way."""

    def notify(self, peer: Peer, value: int) -> Transfer:
        """Sends a notification once all earlier reads and writes to the peer have ended.

        It fails instead if one of those writes fails, unless you had seen that before this call.
        """

    def flush(self, peer: Peer | None = None) -> Transfer:
        """Is done once all earlier reads and writes to the peer, or to any, have ended.

        It fails as the first of them did that failed since the last flush.
        """

    @property
    def notifications(self) -> Inbox[Notification]:
        """The `notify` values that peers have sent."""

    @property
    def events(self) -> Inbox[Event]:
        """What has happened to links and peers. The latest 1,024 are kept."""

    def path(
        self,
        target: Peer | Remote,
        buffer: _Buffer,
        *,
        read: bool = False,
        page_bytes: int = 0,
        timeout: float | None = 10.0,
    ) -> Path:
        """How `buffer` would travel in a message to a peer, or in a write or `read` of a remote.

        Give `page_bytes` if it would go in pages. Opens the link if need be, and waits for it.
        Raises what such a transfer would.
        """

    def statistics(self) -> Statistics:
        """The traffic so far, by rail and by peer."""

    def close(self, timeout: float | None = None) -> CloseReport:
        """Cancels receives, waits for other transfers, cancels what is left, and disconnects.

        With no timeout it waits for as long as their peers live, which need post no receive.
        Logs a warning unless both counts of its report are 0.
        """

    def __enter__(self) -> Endpoint: ...
    def __exit__(self, kind: object, error: object, traceback: TracebackType | None, /) -> None: ...

@final
class _Bell:
    def __init__(self) -> None: ...
    def fileno(self) -> int: ...
    def take(self) -> list[int]: ...

def _is_in_use(storage: object, /) -> bool: ...
def _fix_size(storage: object, /) -> None: ...
def _begin_move(storage: object, /) -> bool: ...
def _end_move(storage: object, /) -> None: ...
def _return_allocation(storage: object, /) -> None: ...
def _restore_storages() -> None: ...
def _close_all(interrupted: bool, /) -> None: ...
def _reserve_standard_descriptors() -> None: ...
def _log_to(descriptor: int) -> None: ...
