"""What happens once in a process: its log, its forks and its exit.

The extension imports this module, so functions here import the extension when they need it.
"""

import atexit
import contextlib
import logging
import os
import sys
import threading

from . import _errors

# By the library's LogLevel. Its first stands for a report that was asked for, whatever the level.
_LEVELS = (logging.WARNING, logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG)
_SECONDS_TO_DRAIN = 2
_LAST = -sys.maxsize  # as the priority of a finaliser of multiprocessing

_logger = logging.getLogger("polyrail")


def _environment_sets_the_level() -> bool:
    return bool(os.environ.get("POLYRAIL_LOG", "").strip())


def _log(level: int, line: str) -> None:
    """A line that POLYRAIL_LOG asked for is printed whatever the logger's level."""
    if not _environment_sets_the_level():
        _logger.log(level, "%s", line)
    elif _logger.hasHandlers() and not _logger.disabled:
        _logger.handle(_logger.makeRecord(_logger.name, level, __file__, 0, "%s", (line,), None))
    elif sys.stderr is not None:
        with contextlib.suppress(OSError, ValueError):
            sys.stderr.write(f"polyrail: {line}\n")


class _Relay:
    """Hands the library's lines to logging, from a pipe that its threads write to."""

    def __init__(self) -> None:
        self.reading, self.writing = os.pipe()
        os.set_blocking(self.writing, False)
        self.thread = threading.Thread(target=self._run, name="polyrail-log", daemon=True)
        self.thread.start()

    def _run(self) -> None:
        rest = b""
        while chunk := os.read(self.reading, 1 << 16):
            *lines, rest = (rest + chunk).split(b"\n")
            for line in lines:
                if not line:
                    return
                _log(_LEVELS[int(line[:1])], line[1:].decode(errors="replace"))

    def drain(self) -> None:
        # The pipe stays open, since a thread of the library may be about to write.
        with contextlib.suppress(BlockingIOError):
            os.write(self.writing, b"\n")
        self.thread.join(_SECONDS_TO_DRAIN)


_relay: _Relay | None = None
_relay_lock = threading.RLock()
_exiting = False
_hooked_worker = False


def install_hooks() -> None:
    atexit.register(_at_exit)
    os.register_at_fork(after_in_child=_after_fork)


def open_log() -> int | None:
    """Precedes each context. Returns its LogLevel, or None to leave that to the environment."""
    from . import _core

    global _relay
    with _relay_lock:
        if _relay is None and not _exiting:
            _core._reserve_standard_descriptors()  # or the program could print to the pipe
            # With no thread to be had, as late in an exit, the log stays on stderr.
            with contextlib.suppress(RuntimeError):
                _relay = _Relay()
                _core._log_to(_relay.writing)
    if _environment_sets_the_level():
        return None
    return sum(_logger.isEnabledFor(level) for level in _LEVELS[1:])


def close_at_a_workers_exit() -> None:
    """Precedes each endpoint. A forked worker of multiprocessing skips the handlers of atexit."""
    global _hooked_worker
    util = sys.modules.get("multiprocessing.util")
    if util is None or _hooked_worker:
        return
    _hooked_worker = True
    if sys.modules["multiprocessing.process"].parent_process() is not None:
        util.Finalize(None, _at_a_workers_exit, exitpriority=_LAST)
    # A worker forgets its finalisers as it starts, which may be after it has imported its program.
    util.register_after_fork(
        _at_a_workers_exit, lambda hook: util.Finalize(None, hook, exitpriority=_LAST)
    )


def asyncio_took_ctrl_c() -> bool:
    """asyncio.run() answers Ctrl-C by cancelling its tasks, which are not told why."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame is not None:
        in_runner = frame.f_globals.get("__name__") == "asyncio.runners"
        if in_runner and getattr(frame.f_locals.get("self"), "_interrupt_count", 0):
            return True
        frame = frame.f_back
    return False


def warn_of_dropped_messages(count: int) -> None:
    _logger.warning(
        "close() or remove_peer() dropped %s that no receive took after an earlier one was given "
        "up. Wait for each receive whose message you use",
        "1 message" if count == 1 else f"{count} messages",
    )


def warn_of_failures(operation: str, status: str, count: int) -> None:
    which = f"a {operation}()" if count == 1 else f"{count} more calls of {operation}()"
    _logger.warning("%s failed, and nobody looked: %s", which, _errors.describe(status))


def warn_of_moved_storage() -> None:
    _logger.error(
        "native code replaced a tensor's memory while it was in use. Peers and transfers went on "
        "with the old memory, which is never freed"
    )


def warn_of_unfenced(count: int) -> None:
    _logger.warning("an endpoint closed while a stopped peer may use %d buffers", count)


def _after_fork() -> None:
    from . import _core

    global _relay, _relay_lock, _hooked_worker
    _core._log_to(-1)
    if _relay is not None:
        os.close(_relay.reading)
        os.close(_relay.writing)
    _relay, _relay_lock, _hooked_worker = None, threading.RLock(), False


def _at_a_workers_exit() -> None:
    if sys.modules["multiprocessing"].get_start_method(allow_none=True) == "spawn":
        return  # it exits as any interpreter does
    # As at the interpreter's exit, the threads that are not daemons end first.
    try:
        threading._shutdown()  # type: ignore[attr-defined]
    finally:
        _at_exit()


def _at_exit() -> None:
    from . import _core

    global _exiting, _relay
    _exiting = True
    _errors.begin_exit()
    # An interactive session goes on after an exception, so its last is not why it exits.
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    cause = sys.exc_info()[1] or uncaught
    _core._close_all(isinstance(cause, KeyboardInterrupt))
    _core._log_to(-1)
    if _relay is not None:
        _relay.drain()
        _relay = None
