"""The fixtures that the tests share."""

import os

import polyrail
import pytest
from support import Pair, Stranger


def pytest_itemcollected(item):
    if "torch" in item.fixturenames:
        item.add_marker("torch")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") == "true" and "real_gpu" not in item.nodeid:
        report.outcome = "failed"
        report.longrepr = f"CI lets only the tests for a real GPU skip: {report.longrepr}"
    return report


@pytest.fixture
def make_pair():
    """Makes two endpoints that know each other, and closes them afterwards."""
    endpoints = []

    def make(rails):
        context = polyrail.Context(rails=rails)
        near, far = polyrail.Endpoint(context), polyrail.Endpoint(context)
        endpoints.extend([near, far])
        return Pair(context, near, far, near.add_peer(far.address), far.add_peer(near.address))

    yield make
    for endpoint in endpoints:
        endpoint.close(0)


@pytest.fixture
def pair(make_pair):
    return make_pair("shm")


@pytest.fixture(params=["shm", "tcp:lo"])
def any_pair(make_pair, request):
    return make_pair(request.param)


@pytest.fixture
def torch(request):
    # Without the mark, the test would pass in scripts/test only where PyTorch happens to be.
    assert request.node.get_closest_marker("torch"), "a test that uses PyTorch needs its mark"
    return pytest.importorskip("torch")


@pytest.fixture
def stranger():
    """Starts peers in other processes, and kills them afterwards."""
    started = []

    def start(*arguments):
        started.append(Stranger(*arguments))
        return started[-1]

    yield start
    for each in started:
        each.kill()
        each.endpoint.close(0)
