"""The `polyrail` command: it hands over to the program that lies in the package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these two, and the program and all that it starts would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = Path(__file__).with_name("bin") / "polyrail"
    os.execv(program, ["polyrail", *sys.argv[1:]])


if __name__ == "__main__":
    main()
