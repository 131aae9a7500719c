"""Paths, statistics, settings, and the package's own description."""

import ast
import dataclasses
import inspect
import re
from pathlib import Path

import polyrail
import pytest
from support import LARGE, PATIENCE, noise


def test_the_path_tells_allocated_memory_from_other(pair):
    source = noise(LARGE)
    with pair.remote(polyrail.allocate(LARGE, context=pair.context)) as remote:
        assert pair.near.path(remote, source) == polyrail.Path("shm", "mapped", True, False, "")
    with pair.remote(bytes(LARGE), "r") as remote:
        assert "allocate()" in pair.near.path(remote, source, read=True).reason
        assert not pair.near.path(remote, source, read=True, page_bytes=64).direct
        with pytest.raises(polyrail.RegionError, match="access_denied"):
            pair.near.path(remote, source)


def test_the_path_to_a_stopped_peer_times_out(stranger):
    other = stranger("tcp:lo")
    other.stop()
    with pytest.raises(polyrail.TimedOutError):
        other.endpoint.path(other.peer, b"x", timeout=0.02)
    other.resume()
    assert other.endpoint.path(other.peer, b"x", timeout=None).rail == "tcp:lo"


def test_statistics_count_and_print_for_prometheus(any_pair):
    any_pair.carry(b"hello", bytearray(5))
    with any_pair.remote(bytearray(8)) as remote:
        for _ in range(2):
            any_pair.near.write(b"abc", remote).wait(PATIENCE)
        any_pair.near.read(bytearray(7), remote).wait(PATIENCE)
    statistics = any_pair.near.statistics()
    [rail], [peer] = statistics.rails, statistics.peers
    assert (rail.links, rail.lost_links, rail.bytes_sent, rail.bytes_received) == (1, 0, 11, 7)
    assert (peer.peer, peer.writes, peer.reads, peer.failures) == (any_pair.to_far, 2, 1, 0)
    assert dataclasses.asdict(peer)["links"][0]["rail"] == rail.name

    lines = statistics.prometheus({"job": 'a"b\\c\nd'}).splitlines()
    job = r'job="a\"b\\c\nd"'
    assert f'polyrail_rail_sent_bytes_total{{{job},rail="{rail.name}"}} 11' in lines
    assert f'polyrail_peer_writes_total{{{job},peer="{peer.peer.index}"}} 2' in lines
    assert "# TYPE polyrail_rail_links gauge" in lines
    for line in lines:
        assert re.fullmatch(r"# (HELP|TYPE) \w+ .+|\w+\{.+\} \d+", line)
    for name in ("rail", "a b", "__name__"):
        with pytest.raises(ValueError, match="label"):
            statistics.prometheus({name: ""})


def test_code_wins_over_the_environment(monkeypatch):
    monkeypatch.setenv("POLYRAIL_RAILS", "tcp:lo")
    monkeypatch.setenv("POLYRAIL_EAGER_CREDIT", "1M")
    context = polyrail.Context(rails="shm", strict=True, peer_timeout=0.25, spin=0)
    names = ["STRICT", "PEER_TIMEOUT", "SPIN", "EAGER_CREDIT"]
    assert [context.settings()[f"POLYRAIL_{n}"] for n in names] == ["on", "250 ms", "0", "1 MiB"]
    available = {rail.name: rail.available for rail in context.rails()}
    assert available["shm"] and not available["tcp:lo"]


def stub_functions():
    stub = ast.parse(Path(polyrail.__file__).with_name("_core.pyi").read_text())
    for node in stub.body:
        if isinstance(node, ast.FunctionDef):
            yield polyrail._core, node
        elif isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            for method in node.body:
                if isinstance(method, ast.FunctionDef):
                    yield getattr(polyrail, node.name), method


def test_all_that_the_stub_promises_exists_and_has_its_docstring():
    public = [(owner, node) for owner, node in stub_functions() if not node.name.startswith("_")]
    assert len(public) > 30
    for owner, node in public:
        assert ast.get_docstring(node) in getattr(owner, node.name).__doc__
    for name in polyrail.__all__:
        assert inspect.getdoc(getattr(polyrail, name))


def test_a_status_that_is_not_known_gives_a_general_error():
    error = polyrail._errors.exception_for("of_a_later_release", "")
    assert (type(error), error.status) == (polyrail.Error, "of_a_later_release")
    assert "of_a_later_release" in str(error)


@pytest.mark.usefixtures("torch")
def test_the_manuals_first_example_runs():
    manual = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], names)
    names["endpoint"].close()
    assert names["cache"].any(dim=1).nonzero().flatten().tolist() == [7, 31, 900]
