"""What happens once in a process."""

import atexit

from . import _core, _errors


def install_hooks() -> None:
    atexit.register(_at_exit)


def _at_exit() -> None:
    _errors.begin_exit()
    _core._close_all()
