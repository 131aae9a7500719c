"""A trainer writes its state_dict straight into the models of Ray actors, after each round.

    python examples/weight_update.py

Ray starts the actors, and carries their addresses and keys. The weights pass through neither its
object store nor a staging buffer. Needs torch, ray and tqdm.
"""

import argparse
import hashlib
import os
import site
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polyrail
import torch
from tqdm import tqdm

PATIENCE_SECONDS = 300
FEATURES = 64
STOP = 0  # as a notification; versions count from 1


def make_model(width: int) -> torch.nn.Module:
    """With weights in bfloat16, and buffers beside them, of which one is a lone integer."""
    return torch.nn.Sequential(
        torch.nn.Linear(FEATURES, width),
        torch.nn.BatchNorm1d(width),
        torch.nn.GELU(),
        torch.nn.Linear(width, width),
        torch.nn.GELU(),
        torch.nn.Linear(width, 1),
    ).to(torch.bfloat16)


def fingerprint(model: torch.nn.Module) -> bytes:
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.digest()


class Worker:
    """The actor. Its model's own tensors are what the trainer writes to."""

    def __init__(self, width: int) -> None:
        self.model = make_model(width).eval()
        self.endpoint = polyrail.Endpoint()
        tensors = self.model.state_dict()
        self.regions = {name: polyrail.expose(tensor, "w") for name, tensor in tensors.items()}

    def addresses(self) -> tuple[bytes, dict[str, bytes]]:
        return self.endpoint.address, {name: region.key for name, region in self.regions.items()}

    def serve(self) -> None:
        """From a notification until our answer, the weights are whole and nobody writes to them."""
        with self.endpoint as endpoint:
            while (update := endpoint.notifications.wait(PATIENCE_SECONDS)).value != STOP:
                # A real worker would generate its rollouts here.
                endpoint.send(update.peer, fingerprint(self.model), tag=update.value).wait()


class Replica:
    """A worker, as the trainer sees it."""

    def __init__(self, endpoint: polyrail.Endpoint, address: bytes, keys: dict[str, bytes]) -> None:
        self.peer = endpoint.add_peer(address)
        self.tensors = {name: endpoint.import_region(self.peer, key) for name, key in keys.items()}


def train(model: torch.nn.Module) -> float:
    """Two steps towards the mean of the inputs. Returns the last loss."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(2):
        inputs = torch.randn(16, FEATURES, dtype=torch.bfloat16)
        loss = (model(inputs) - inputs.mean(1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return float(loss.item())


def publish(
    endpoint: polyrail.Endpoint, model: torch.nn.Module, replicas: list[Replica], version: int
) -> None:
    tensors = model.state_dict()
    total = len(replicas) * sum(tensor.nbytes for tensor in tensors.values())
    with tqdm(desc=f"version {version}", total=total, unit="B", unit_scale=True) as bar:
        transfers = [
            endpoint.write(tensor, replica.tensors[name])
            for name, tensor in tensors.items()
            for replica in replicas
        ]
        for transfer in transfers:
            bar.update(transfer.wait(PATIENCE_SECONDS))
    notify_all(endpoint, replicas, version)


def notify_all(endpoint: polyrail.Endpoint, replicas: list[Replica], value: int) -> None:
    for transfer in [endpoint.notify(replica.peer, value) for replica in replicas]:
        transfer.wait(PATIENCE_SECONDS)


def confirm(
    endpoint: polyrail.Endpoint, model: torch.nn.Module, replicas: list[Replica], version: int
) -> None:
    ours = fingerprint(model)
    print(f"version {version}: the trainer has {ours.hex()[:16]}")
    for number, replica in enumerate(replicas):
        theirs = bytearray(len(ours))
        endpoint.receive(replica.peer, theirs, tag=version).wait(PATIENCE_SECONDS)
        print(f"version {version}: worker {number} has {theirs.hex()[:16]}")
        if theirs != ours:
            raise SystemExit("Those are not the trainer's weights.")


@contextmanager
def ray_kept_to_this_machine() -> Iterator[None]:
    """Ray reads these when it is imported. On a cluster of your own, leave all this out."""
    with TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as home:
        # Without this file Ray asks each cloud's metadata address, even with its statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ.update(
            PYTHONUSERBASE=site.getuserbase(),
            HOME=home,
            RAY_TMPDIR=home,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on Linux too, this keeps it to loopback
        )
        yield


def run(workers: int, versions: int, width: int) -> None:
    import ray

    with ray.init("local", num_cpus=workers, include_dashboard=False, object_store_memory=80 << 20):
        actors: list[Any] = [ray.remote(Worker).remote(width) for _ in range(workers)]
        cards = [actor.addresses.remote() for actor in actors]
        serving = [actor.serve.remote() for actor in actors]

        model = make_model(width)
        with polyrail.Endpoint() as endpoint:
            replicas = [Replica(endpoint, *card) for card in ray.get(cards)]
            for version in range(1, versions + 1):
                print(f"version {version}: loss {train(model):.4f}")
                publish(endpoint, model, replicas, version)
                confirm(endpoint, model, replicas, version)
            notify_all(endpoint, replicas, STOP)
            ray.get(serving)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--workers", type=int, default=2, help="Ray actors [2]")
    parser.add_argument("--versions", type=int, default=3, help="rounds of training [3]")
    parser.add_argument("--width", type=int, default=2048, help="of the model's layers [2048]")
    options = parser.parse_args()
    if min(options.workers, options.versions, options.width) < 1:
        parser.error("--workers, --versions and --width must be at least 1")
    with ray_kept_to_this_machine():
        run(options.workers, options.versions, options.width)


if __name__ == "__main__":
    main()
