"""A verified stream of `polyrail perf` from one test host to the other."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from runners import RunError

from links.hosts import Link
from links.trace import Sample, Trace

PORT = 7400
# Well above the peer timeout, so that the library has its say first.
PATIENCE_SECONDS = 30


@dataclass(frozen=True)
class Load:
    """A run that is under way."""

    folder: Path
    processes: dict[str, subprocess.Popen[bytes]]
    seconds: float

    def wait_until(self, seconds: float) -> float:
        """Sleeps until so long after the timed round began, and gives the time then."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (samples := self._samples()):
            if any(process.poll() for process in self.processes.values()):
                raise self._failure("the run failed to start")
            if time.monotonic() > deadline:
                raise self._failure("the run did not start")
            time.sleep(0.02)
        time.sleep(max(0, samples[0].time + seconds - time.monotonic()))
        return time.monotonic()

    def finish(self) -> Trace:
        """Raises unless both sides end well, which means that every byte was right."""
        for name, process in self.processes.items():
            try:
                if process.wait(self.seconds + PATIENCE_SECONDS) != 0:
                    raise self._failure(f"the {name} ended with status {process.returncode}")
            except subprocess.TimeoutExpired:
                raise self._failure(f"the {name} hung") from None
        return Trace(self._samples())

    @property
    def output(self) -> str:
        """The sender's results, unless they were shown."""
        return (self.folder / "output").read_text()

    def _samples(self) -> list[Sample]:
        *whole_lines, _ = (self.folder / "trace").read_text().split("\n")
        return [Sample.parse(line) for line in whole_lines]

    def _failure(self, what: str) -> RunError:
        logs = {name: (self.folder / name).read_text().splitlines() for name in self.processes}
        lines = [f"  {name}: {line}" for name, log in logs.items() for line in log]
        return RunError("\n".join([what, *lines]))


@contextmanager
def verified_load(
    polyrail: Path, link: Link, seconds: float, *options: str, shown: bool = False
) -> Iterator[Load]:
    """The two sides meet over `link`. If `shown`, the sender has our stdout and stderr."""
    place = f"{link.address(link.receiver)}:{PORT}"
    # The hosts share a kernel, so shared memory is ruled out.
    perf = [polyrail, "perf", "bandwidth", "--rails=tcp"]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="polyrail-links-")))
        files = {
            name: stack.enter_context((folder / name).open("w"))
            for name in ("sender", "receiver", "output", "trace")
        }
        receive = link.receiver.command(*perf, f"--listen={place}", f"--trace={folder}/trace")
        send = link.sender.command(*perf, f"--connect={place}", f"--seconds={seconds}", "--verify")
        receiver = stack.enter_context(subprocess.Popen(receive, stderr=files["receiver"]))
        stack.callback(receiver.kill)
        out, err = (None, None) if shown else (files["output"], files["sender"])
        sender = stack.enter_context(subprocess.Popen([*send, *options], stdout=out, stderr=err))
        stack.callback(sender.kill)
        yield Load(folder, {"sender": sender, "receiver": receiver}, seconds)
