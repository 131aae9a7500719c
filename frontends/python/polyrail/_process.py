"""What happens once in a process: its log, and its exit."""

import atexit
import logging

_logger = logging.getLogger("polyrail")


def install_hooks() -> None:
    atexit.register(_at_exit)


def warn_of_close(undelivered: int, unfenced: int) -> None:
    if undelivered:
        _logger.warning(
            "an endpoint closed with %d messages not known to have arrived", undelivered
        )
    if unfenced:
        _logger.warning("an endpoint closed while a stopped peer may use %d buffers", unfenced)


def _at_exit() -> None:
    from . import _core, _errors  # the extension imports this module

    _errors.begin_exit()
    _core._close_all()
