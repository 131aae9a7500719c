"""What scripts/test-wheel runs where nothing but the wheel is installed."""

import importlib.metadata
import json
import subprocess
import sys
from pathlib import Path

import polyrail

package = Path(polyrail.__file__).parent.resolve()
assert package.is_relative_to(Path(sys.prefix).resolve()), package
assert polyrail.__version__ == importlib.metadata.version("polyrail")
assert (package / "py.typed").exists() and (package / "_core.pyi").exists()
loaded = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
assert str(package / "lib" / f"libpolyrail.so.{polyrail.__version__}") in loaded

memory = polyrail.allocate(8)
with polyrail.Endpoint() as one, polyrail.Endpoint() as other, polyrail.expose(memory) as region:
    remote = one.import_region(one.add_peer(other.address), region.key)
    one.write_pages(b"railpoly", [0, 1], remote, [1, 0], 4, notify=7).wait(30)
    assert other.notifications.wait(30).value == 7
assert bytes(memory) == b"polyrail"
print("the package works")


def command(*words: str) -> str:
    return subprocess.check_output([Path(sys.executable).with_name("polyrail"), *words], text=True)


measured = command("perf", "bandwidth", "--size", "1M", "--iterations", "8", "--verify", "--json")
assert json.loads(measured)["verified"] is True
print("the command works")

folders = command("run", "--", "printenv", "FI_PROVIDER_PATH").strip()
assert Path(folders) == package / "lib" / "libfabric", folders
assert "provider: polyrail" in command("run", "--", "fi_info")
print("libfabric loads the provider")

preloaded = command("run", "--", "printenv", "LD_PRELOAD").strip()
assert Path(preloaded) == package / "lib" / "libpolyrail-ucp.so", preloaded
assert "polyrail" in command("run", "--", "ucx_info", "-p", "-u", "t")
print("a program of UCX's gets the UCP library")
