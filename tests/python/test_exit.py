"""However a sender ends in order, it waits for a living peer, unless Ctrl-C says otherwise."""

import os
import signal
import subprocess
import sys

import pytest
from support import LARGE, LOSS_OF_ONE, PATIENCE

SENDER = """
import asyncio, multiprocessing, signal, sys, threading, time
import polyrail

signal.signal(signal.SIGINT, signal.default_int_handler)

def send(sizes):
    endpoint = polyrail.Endpoint(polyrail.Context(rails=sys.argv[1], peer_timeout=0.2))
    peer = endpoint.add_peer(bytes.fromhex(sys.argv[2]))
    endpoint.path(peer, b"", timeout=None)
    print(flush=True)
    open(int(sys.argv[3]), closefd=False).readline()
    for size in sizes:
        endpoint.send(peer, b"x" * size)
    print(flush=True)
    return endpoint

def keep():
    global kept
    kept = send(SIZES)

def keep_in_a_thread():
    polyrail.Endpoint(polyrail.Context(rails="shm"))
    threading.Thread(target=lambda: (time.sleep(0.1), keep())).start()

def work(method, target):
    worker = multiprocessing.get_context(method).Process(target=target)
    worker.start()
    worker.join()

def raise_in_a_block():
    with send(SIZES):
        raise SystemExit

async def sleep_in_a_block(seconds):
    with send(SIZES):
        await asyncio.sleep(seconds)

async def sleep_in_another_task(seconds):
    task = asyncio.create_task(sleep_in_a_block(600))
    await asyncio.sleep(seconds)
"""
ENDINGS = {
    "close": "send(SIZES).close()",
    "block": "raise_in_a_block()",
    "cancelled task": "asyncio.run(sleep_in_another_task(0.1))",
    "drop": "send(SIZES); time.sleep(0)",
    "exit": "keep()",
    "forked worker": "work('fork', keep)",
    "forked worker's thread": "work('fork', keep_in_a_thread)",
}


@pytest.fixture
def start_sender():
    """Starts one that is closing, with its messages sent to a stopped peer."""
    started = []

    def start(other, rails, ending, sizes):
        source = f"SIZES = {sizes}\n{SENDER}\n{ending}"
        reading, writing = os.pipe()
        arguments = [rails, other.bytes_of("endpoint.address").hex(), str(reading)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "pass_fds": [reading]}
        sender = subprocess.Popen([sys.executable, "-c", source, *arguments], text=True, **pipes)
        started.append(sender)
        os.close(reading)
        sender.stdout.readline()
        other.stop()
        os.close(writing)
        sender.stdout.readline()
        return sender

    yield start
    for sender in started:
        with sender:
            sender.kill()


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
def test_what_was_sent_arrives_though_its_receiver_was_stopped(stranger, start_sender, ending):
    other, sizes = stranger("tcp:lo"), [*range(200), LARGE, 1]
    sender = start_sender(other, "tcp:lo", ending, sizes)
    assert "wait" in sender.stderr.readline()
    other.resume()
    assert "not known" not in sender.communicate(timeout=PATIENCE)[1] and sender.returncode == 0
    other.begin(f"target = bytearray({LARGE})")
    for size in sizes:
        received = other.bytes_of(f"b'%d' % endpoint.receive(None, target).wait({PATIENCE})")
        assert int(received) == size


@pytest.mark.parametrize("ending", ["close", "block", "drop", "exit"])
def test_ctrl_c_ends_the_wait_and_the_loss_is_logged(stranger, start_sender, ending):
    sender = start_sender(stranger("shm"), "shm", ENDINGS[ending], [LARGE])
    assert "wait" in sender.stderr.readline()
    sender.send_signal(signal.SIGINT)
    errors = sender.communicate(timeout=PATIENCE)[1]
    assert len(LOSS_OF_ONE.findall(errors)) == 1
    assert ("KeyboardInterrupt" in errors) == (ending != "exit")


@pytest.mark.skipif(sys.version_info < (3, 11), reason="asyncio.run() leaves Ctrl-C alone")
@pytest.mark.parametrize(
    "main", ["sleep_in_a_block(0)", "sleep_in_a_block(600)", "sleep_in_another_task(600)"]
)
def test_one_ctrl_c_ends_the_wait_under_asyncio(stranger, start_sender, main):
    sender = start_sender(stranger("shm"), "shm", f"asyncio.run({main})", [LARGE])
    sender.send_signal(signal.SIGINT)
    assert LOSS_OF_ONE.search(sender.communicate(timeout=PATIENCE)[1])


def test_a_program_that_ctrl_c_has_ended_does_not_wait_again(stranger, start_sender):
    sender = start_sender(stranger("shm"), "shm", "keep(); raise KeyboardInterrupt", [LARGE])
    assert LOSS_OF_ONE.search(sender.communicate(timeout=PATIENCE)[1])
