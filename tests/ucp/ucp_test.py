"""Runs a program of UCX's under `polyrail run`, and checks what polyrail carried."""

import argparse
import sys
from pathlib import Path

import nixl_pages
import perftest
from runners import RunError

TESTS = {
    "perftest": perftest.passes,
    "nixl.one_host": nixl_pages.on_one_host,
    "nixl.cuts": nixl_pages.while_links_are_cut,
    "nixl.released": nixl_pages.released_early,
    "nixl.killed": nixl_pages.with_a_killed_peer,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build tree with the UCP library")
    parser.add_argument("test", choices=TESTS)
    parser.add_argument("program", type=Path, help="ucx_perftest, or a Python that has NIXL")
    arguments = parser.parse_args()
    TESTS[arguments.test](arguments.build.resolve(), arguments.program.absolute())


if __name__ == "__main__":
    try:
        main()
    except RunError as error:
        sys.exit(str(error))
