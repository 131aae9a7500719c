"""What happens once in a process: its log, its forks and its exit.

The extension imports this module, so functions here import the extension when they need it.
"""

import atexit
import contextlib
import logging
import os
import threading

# By the library's LogLevel. Its first stands for a report that was asked for, whatever the level.
_LEVELS = (logging.WARNING, logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG)
_SECONDS_TO_DRAIN = 2

_logger = logging.getLogger("polyrail")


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
                _logger.log(_LEVELS[int(line[:1])], "%s", line[1:].decode(errors="replace"))

    def drain(self) -> None:
        # The pipe stays open, since a thread of the library may be about to write.
        with contextlib.suppress(BlockingIOError):
            os.write(self.writing, b"\n")
        self.thread.join(_SECONDS_TO_DRAIN)


_relay: _Relay | None = None
_relay_lock = threading.RLock()
_exiting = False


def install_hooks() -> None:
    atexit.register(_at_exit)
    os.register_at_fork(after_in_child=_after_fork)


def open_log() -> int | None:
    """Precedes each context. Returns its LogLevel, or None to leave that to the environment."""
    from . import _core

    global _relay
    with _relay_lock:
        if _relay is None and not _exiting:
            # With no thread to be had, as late in an exit, the log stays on stderr.
            with contextlib.suppress(RuntimeError):
                _relay = _Relay()
                _core._log_to(_relay.writing)
    if os.environ.get("POLYRAIL_LOG", "").strip():
        return None
    return sum(_logger.isEnabledFor(level) for level in _LEVELS[1:])


def warn_of_close(undelivered: int, unfenced: int) -> None:
    if undelivered:
        _logger.warning(
            "an endpoint closed with %d transfers not known to have arrived", undelivered
        )
    if unfenced:
        _logger.warning("an endpoint closed while a stopped peer may use %d buffers", unfenced)


def _after_fork() -> None:
    from . import _core

    global _relay, _relay_lock
    _core._log_to(-1)
    if _relay is not None:
        os.close(_relay.reading)
        os.close(_relay.writing)
    _relay, _relay_lock = None, threading.RLock()


def _at_exit() -> None:
    from . import _core, _errors

    global _exiting
    _exiting = True
    _errors.begin_exit()
    _core._close_all()
    _core._log_to(-1)
    if _relay is not None:
        _relay.drain()
