"""The library's log, on its way to logging."""

import logging
import os

import polyrail
import pytest
from support import PATIENCE, eventually, run_script


def test_the_service_threads_warning_arrives_with_no_call_of_ours(stranger, caplog):
    other = stranger("shm")
    other.endpoint.path(other.peer, b"", timeout=PATIENCE)
    _kept = other.endpoint.receive(other.peer, bytearray(1))
    other.kill()
    eventually(lambda: "peer_dead" in caplog.text)
    record = next(record for record in caplog.records if "peer_dead" in record.message)
    assert (record.name, record.levelno) == ("polyrail", logging.WARNING)


def test_the_loggers_level_sets_a_new_contexts_unless_the_environment_does(caplog, monkeypatch):
    def level():
        return polyrail.Context(rails="shm").settings()["POLYRAIL_LOG"]

    for ours, theirs in [("CRITICAL", "off"), ("WARNING", "warn"), ("DEBUG", "debug")]:
        caplog.set_level(ours, "polyrail")
        assert level() == theirs
    monkeypatch.setenv("POLYRAIL_LOG", "error")
    assert level() == "error"


@pytest.mark.parametrize("setup", ["pass", "logging.basicConfig()"])
def test_the_environments_level_prints_whatever_the_loggers_is(setup):
    source = f"""
        import logging, polyrail
        {setup}
        with polyrail.Endpoint() as near, polyrail.Endpoint() as far:
            near.notify(near.add_peer(far.address), 1).wait()
    """
    environment = {**os.environ, "POLYRAIL_RAILS": "shm", "POLYRAIL_LOG": "debug"}
    assert "shm" in run_script(source, env=environment)[1]


def test_a_forked_child_has_its_own_log_and_exit_loses_no_line():
    output, errors = run_script("""
        import logging, os, sys, polyrail
        logging.basicConfig(stream=sys.stdout, format="%(process)d %(message)s")
        polyrail.Context(rails="shm")
        child = os.fork()
        if child:
            os.wait()
        os.environ[f"POLYRAIL_%s_{os.getpid()}"] = "1"
        polyrail.Context(rails="shm")
    """)
    lines = [line.split()[:2] for line in output.splitlines()]
    assert len(lines) == 2 and "polyrail:" not in errors
    assert all(name == f'"POLYRAIL_%s_{process}"' for process, name in lines)


def test_a_stuck_handler_holds_up_no_thread_of_the_library():
    output, errors = run_script("""
        import logging, os, threading, polyrail
        stuck, go, heard = threading.Event(), threading.Event(), []
        def hear(record):
            stuck.set()
            go.wait()
            heard.append(record)
        logging.getLogger("polyrail").addFilter(hear)
        os.environ["POLYRAIL_FIRST"] = "1"
        polyrail.Context(rails="shm")
        stuck.wait()
        del os.environ["POLYRAIL_FIRST"]
        os.environ.update({f"POLYRAIL_{'X' * 500}_{i}": "1" for i in range(400)})
        polyrail.Context(rails="shm")
        go.set()
        polyrail._process._relay.drain()
        print(len(heard))
    """)
    overflowed = errors.count("is not a setting")
    assert overflowed > 0 and int(output) + overflowed == 1 + 400
