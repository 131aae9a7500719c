"""Checks this host's rails with verified transfers, each alone and all together, and measures them.

Between two hosts, run it with --listen on one and with --connect on the other, which reports.
"""

import argparse
import json
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

# The sizes lie in each of a rail's ways: inline, in one packet, in several, and in several chunks.
MESSAGE_SIZES = [8, 1000, 20_000, (1 << 20) + 13]
SIZES = {
    "latency": MESSAGE_SIZES,
    "bandwidth": MESSAGE_SIZES,
    "write": MESSAGE_SIZES,
    "read": MESSAGE_SIZES,
    "pages": [576, 16384],
    "atomic": [4, 8],
}
PAGES = 64
# How many times a rail carries the size in one iteration, where that is not once.
CARRIED = {"latency": 2, "atomic": 2, "pages": PAGES}
MEASURES = [("latency", 8), ("bandwidth", 8)]
MEASURES += [(test, 4 << 20) for test in ("bandwidth", "write", "read")]
GREETING = "polyrail check-rails 1\n"
PATIENCE_SECONDS = 120


class CheckError(Exception):
    pass


def split_place(place: str) -> tuple[str, int]:
    host, _, port = place.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise argparse.ArgumentTypeError(f"{place!r} is not HOST:PORT")
    return host.strip("[]"), int(port)


def join_place(host: str, port: object) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def output_of(words: list[str], seconds: float = 0) -> str:
    """What it says on stderr, such as why it took a slower path, goes straight to the user."""
    try:
        return subprocess.check_output(words, text=True, timeout=PATIENCE_SECONDS + seconds)
    except subprocess.TimeoutExpired:
        raise CheckError(f"this hung: {' '.join(words)}") from None
    except subprocess.CalledProcessError:
        raise CheckError(f"this failed: {' '.join(words)}") from None


def find_rails(polyrail: list[str], two_hosts: bool) -> list[str]:
    """Prints them all, and returns those that can carry host memory to the other side."""
    rails = json.loads(output_of([*polyrail, "info", "--json"]))["rails"]
    for rail in rails:
        print(f"{rail['name']:<18}{'' if rail['available'] else 'absent: '}{rail['detail']}")
    unfit = {"cuda", "cuda_ipc"} | ({"shm", "tcp:lo"} if two_hosts else set())
    names = [rail["name"] for rail in rails if rail["available"] and rail["name"] not in unfit]
    if not names:
        raise CheckError("there is no rail to check")
    return names


@dataclass
class Perf:
    polyrail: list[str]
    listener: tuple[str, TextIO] | None  # the other host, and the line on which it takes requests

    def run(self, test: str, rails: list[str], *options: str, seconds: float = 0) -> list[Any]:
        words = [*self.polyrail, "perf", test, f"--rails={','.join(rails)}", "--json", *options]
        if self.listener:
            host, line = self.listener
            print("serve", file=line, flush=True)
            port = line.readline(16).strip()
            if not port.isdecimal():
                raise ConnectionError("the other host has stopped serving")
            words.append(f"--connect={join_place(host, port)}")
        return [json.loads(result) for result in output_of(words, seconds).splitlines()]

    def check(self, test: str, rails: list[str], iterations: int) -> dict[str, int]:
        """Returns the bytes that each rail carried."""
        options = [f"--size={','.join(map(str, SIZES[test]))}", f"--iterations={iterations}"]
        options += [f"--pages={PAGES}"] if test == "pages" else []
        results = self.run(test, rails, "--verify", *options)
        if [result["size"] for result in results if result["verified"]] != SIZES[test]:
            raise CheckError("not every size was verified")
        rows = [row for result in results for row in result["rails"]]
        carried = {name: sum(r["bytes"] for r in rows if r["name"] == name) for name in rails}
        expected = sum(SIZES[test]) * iterations * CARRIED.get(test, 1)
        if sum(carried.values()) != expected:
            raise CheckError(f"the rails should have carried {expected} bytes, but: {carried}")
        # A slow link may get no share. On one host, TCP needs only one of its interfaces.
        for row in results[-1]["rails"]:
            spare = not self.listener and row["name"].startswith("tcp:") and row["state"] == "idle"
            if row["name"] in rails and row["state"] in ("idle", "down") and not spare:
                raise CheckError(f"{row['name']} is {row['state']}")
        return carried

    def measure(self, test: str, size: int, rails: list[str], seconds: float) -> str:
        (result,) = self.run(test, rails, f"--size={size}", f"--seconds={seconds}", seconds=seconds)
        if test == "latency":
            return f"{result['latency_ns'] / 1e3:.2f} us"
        if size < 1024:
            return f"{result['messages_per_s'] / 1e6:.3f} million messages/s"
        return f"{result['bytes_per_s'] / 1e9:.3f} GB/s"


def examine(perf: Perf, rails: list[str], arguments: argparse.Namespace) -> bool:
    print(f"\n{' + '.join(rails)}")
    try:
        for test in SIZES:
            carried = perf.check(test, rails, arguments.iterations)
            shares = ", ".join(f"{count} bytes on {name}" for name, count in carried.items())
            print(f"  {test:<22}verified: {shares}")
        for test, size in MEASURES if arguments.seconds > 0 else []:
            print(
                f"  {f'{test}, {size} B':<22}{perf.measure(test, size, rails, arguments.seconds)}"
            )
    except CheckError as error:
        print(f"  FAILED: {error}")
        return False
    return True


@contextmanager
def line_to(place: tuple[str, int]) -> Iterator[TextIO]:
    """Either host may start first."""
    deadline = time.monotonic() + 30
    while True:
        try:
            connection = socket.create_connection(place, PATIENCE_SECONDS)
            break
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise CheckError(f"nobody listens at {join_place(*place)}") from None
            time.sleep(0.2)
    with connection, connection.makefile("rw", errors="replace") as line:
        print(GREETING, end="", file=line, flush=True)
        yield line


def lead(perf: Perf, rails: list[str], arguments: argparse.Namespace) -> None:
    sound = [rail for rail in rails if examine(perf, [rail], arguments)]
    failed = [rail for rail in rails if rail not in sound]
    # A peer that shm reaches gets no other link.
    together = [rail for rail in sound if rail != "shm"]
    if len(together) > 1 and not examine(perf, together, arguments):
        failed.append("all together")
    if perf.listener:
        print("failed" if failed else "passed", file=perf.listener[1], flush=True)
    if failed:
        raise CheckError(f"failed: {', '.join(failed)}")


def serve_runs(listener: list[str], line: TextIO) -> None:
    """Starts a `perf --listen` for each request, and answers with its port."""
    request = line.readline(16)
    while request == "serve\n":
        with subprocess.Popen(listener, stderr=subprocess.PIPE, text=True) as server:
            assert server.stderr
            try:
                for text in server.stderr:
                    if port := re.search(r"listening.*\b(\d+)$", text):
                        print(port[1], file=line, flush=True)
                        break
                    sys.stderr.write(text)
                else:
                    raise CheckError("polyrail perf could not listen")
                request = line.readline(16)
            finally:
                server.kill()  # its client has ended, or never came
                sys.stderr.write(server.stderr.read())
    if request != "passed\n":
        raise CheckError("the check failed: see the other host")


def serve(polyrail: list[str], rails: list[str], place: tuple[str, int]) -> None:
    listener = [*polyrail, "perf", f"--rails={','.join(rails)}"]
    listener.append(f"--listen={join_place(place[0], 0)}")
    family = socket.AF_INET6 if ":" in place[0] else socket.AF_INET
    with socket.create_server(place, family=family) as door:
        print(f"\nWaiting at {join_place(*place)}")
        while True:
            with (
                door.accept()[0] as connection,
                connection.makefile("rw", errors="replace") as line,
            ):
                connection.settimeout(5)
                try:
                    if line.readline(len(GREETING)) != GREETING:
                        continue
                except OSError:
                    continue
                connection.settimeout(None)
                return serve_runs(listener, line)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/check-rails", description=__doc__)
    add = parser.add_argument
    add("--rails", metavar="LIST", help="as POLYRAIL_RAILS; all by default")
    add("--iterations", metavar="N", type=int, default=200, help="per size that is checked (200)")
    add("--seconds", metavar="S", type=float, default=1, help="per measurement (1); 0 for none")
    add("--build", metavar="TREE", type=Path, help="use this build tree, and build nothing")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--listen", metavar="HOST:PORT", type=split_place, help="serve the other host's check")
    add("--connect", metavar="HOST:PORT", type=split_place, help="check the rails to that host")
    arguments = parser.parse_args()
    if arguments.iterations < 1 or not 0 <= arguments.seconds <= 3600:
        parser.error("--iterations must be at least 1, and --seconds from 0 to 3600")

    build = arguments.build or Path(__file__).resolve().parents[1] / "build" / "release"
    polyrail = [str(build.resolve() / "bin" / "polyrail")]
    chosen = ["env", f"POLYRAIL_RAILS={arguments.rails}"] if arguments.rails else []
    rails = find_rails(chosen + polyrail, bool(arguments.listen or arguments.connect))
    if arguments.listen:
        serve(polyrail, rails, arguments.listen)
    elif arguments.connect:
        with line_to(arguments.connect) as line:
            lead(Perf(polyrail, (arguments.connect[0], line)), rails, arguments)
    else:
        lead(Perf(polyrail, None), rails, arguments)
    print("\nAll passed")


if __name__ == "__main__":
    try:
        main()
    except (CheckError, OSError) as error:
        sys.exit(f"check-rails: {error}")
