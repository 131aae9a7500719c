"""Counts what an 8-byte message costs on the RDMA rails, with the device's own code left out.

The device is the tests' model, a library of its own. Whatever is spent under a call into it is
taken off what callgrind gives for the endpoint's calls.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

TARGETS = {"send": 200, "post": None, "receive": 300, "receive-16": 300}
LIBRARY = "libpolyrail"
CALL = re.compile(r"^polyrail::Endpoint::")
DEVICE = re.compile(r"/lib(ibverbs|efa)\.so")
ALLOCATOR = re.compile(r"operator new|^(malloc|calloc|realloc|aligned_alloc|posix_memalign)$")


@dataclass
class Count:
    instructions: int = 0
    allocations: int = 0


def read_profile(profile: Path) -> Count:
    count = Count()
    names = {"ob": "", "cob": "", "cfn": ""}
    lines = iter(profile.read_text().splitlines())
    for line in lines:
        key, _, value = line.partition("=")
        if key in names:
            names[key] = value
        elif key == "calls":
            inclusive = int(next(lines).split()[1])
            callee = names["cob"] or names["ob"]
            names["cob"] = ""
            if LIBRARY not in names["ob"]:
                count.instructions += inclusive if CALL.search(names["cfn"]) else 0
            elif DEVICE.search(callee):
                count.instructions -= inclusive
            elif inclusive != 0 and ALLOCATOR.search(names["cfn"]):
                count.allocations += int(value.split()[0])
    return count


def measure(program: Path, kind: str, rails: str, part: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder, "profile")
        options = ["--collect-atstart=no", "--compress-strings=no", "--compress-pos=no"]
        command = ["valgrind", "--quiet", "--tool=callgrind", "--fair-sched=yes", *options]
        command += [f"--callgrind-out-file={profile}", str(program), kind, rails, part]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        messages, doorbells, batch = map(int, printed.split())
        count = read_profile(profile)
    each = count.instructions / messages
    met = each <= (TARGETS[part] or each) and count.allocations == 0 and doorbells == 1
    print(
        f"{rails:10} {part:10} {each:5.1f} instructions (target {TARGETS[part] or 'none'}), "
        f"{count.allocations} allocations in {messages}, {doorbells} doorbells for {batch}: "
        f"{'met' if met else 'MISSED'}"
    )
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    program = parser.parse_args().program
    results = [
        measure(program, kind, rails, part)
        for kind in ("verbs", "efa")
        for rails in (kind, f"{kind},tcp")
        for part in TARGETS
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
