"""Ctrl-C, fork and exit, each in an interpreter of its own."""

import textwrap

import pytest
from support import run_script

SETUP = """
import asyncio, os, signal, sys, threading, time
import polyrail

os.environ["POLYRAIL_RAILS"] = sys.argv[1]
near, far = polyrail.Endpoint(), polyrail.Endpoint()
peer = near.add_peer(far.address)
memory = polyrail.allocate(16 << 20)
region = polyrail.expose(memory)
remote = near.import_region(peer, region.key)
near.write(b"x", remote).wait()
"""


def run_after_setup(source, rails="shm"):
    return run_script(SETUP + textwrap.dedent(source), rails)


def test_ctrl_c_interrupts_each_wait_and_the_transfer_goes_on():
    output, _ = run_after_setup("""
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def interrupt(wait):
            threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                wait()
            except KeyboardInterrupt:
                print("interrupted")

        async def awaiting():
            await far.receive(None, bytearray(1), 1)

        received = far.receive(None, bytearray(1))
        interrupt(received.wait)
        interrupt(far.notifications.wait)
        interrupt(lambda: asyncio.run(awaiting()))
        near.send(peer, b"x")
        print(received.wait())
    """)
    assert output.split() == [*["interrupted"] * 3, "1"]


def test_a_forked_child_is_refused_makes_its_own_and_leaves_the_parent_whole():
    output, _ = run_after_setup("""
        async def awaiting():
            await received

        received, inbox, address = far.receive(None, bytearray(5)), far.events, far.address
        waiter = threading.Thread(target=asyncio.run, args=(awaiting(),))
        waiter.start()
        time.sleep(0.02)
        context = polyrail.default_context()
        if os.fork() == 0:
            for call in [
                lambda: near.send(peer, b""), lambda: near.write(b"", remote), lambda: near.address,
                lambda: near.path(peer, b""), near.statistics, near.flush, received.done,
                received.wait, received.cancel, lambda: asyncio.run(awaiting()), inbox.poll,
                inbox.wait, region.revoke, context.rails, lambda: polyrail.Endpoint(context),
                lambda: polyrail.expose(bytearray(1), context=context),
            ]:
                try:
                    call()
                    sys.exit(f"{call} was allowed")
                except polyrail.ClosedError as error:
                    assert error.status == "forked" and "fork" in str(error), error
            with near, region, remote:
                pass
            del near, region, remote, memory
            with polyrail.Endpoint() as own:
                own.send(own.add_peer(address), b"child").wait()
            sys.exit()
        assert os.wait()[1] == 0
        waiter.join()
        near.write(b"y", remote, 1).wait()
        print(received.wait(), bytes(memoryview(memory)[:2]))
    """)
    assert output == "5 b'xy'\n"


@pytest.mark.parametrize("rails", ["shm", "tcp:lo"])
def test_the_interpreter_exits_with_transfers_and_threads_in_flight(rails):
    _, errors = run_after_setup(
        """
        def repeat(action):
            def loop():
                while True:
                    action()

            threading.Thread(target=loop, daemon=True).start()

        async def awaiting():
            await far.receive(None, bytearray(1), 2)

        repeat(lambda: near.write(bytearray(1 << 20), remote, notify=1).wait())
        repeat(lambda: far.receive(None, bytearray(1), 1).wait())
        repeat(far.notifications.wait)
        repeat(near.statistics)
        repeat(lambda: polyrail.expose(bytearray(1)).revoke())
        repeat(lambda: asyncio.run(awaiting()))
        time.sleep(0.05)
        for _ in range(4):
            near.read(bytearray(16 << 20), remote)
        """,
        rails,
    )
    assert "Traceback" not in errors and "leaked" not in errors, errors


@pytest.mark.parametrize(
    "action", ["far.receive(None, bytearray(1), 2).__await__()", "near.send(peer, b'', Slow())"]
)
def test_the_interpreter_exits_while_a_daemon_runs_python_code_within_a_call(action):
    run_after_setup(
        f"""
        import types

        entered = threading.Event()

        class Slow:
            def __index__(self):
                entered.set()
                while True:
                    time.sleep(0.001)

            def find_spec(self, name, *_):
                return self.__index__() if name == "polyrail._asyncio" else None

        class Lingering:
            def __del__(self, sleep=time.sleep):
                sleep(0.05)

        sys.modules["lingering"] = types.ModuleType("lingering")
        sys.modules["lingering"].object = Lingering()
        sys.meta_path.insert(0, Slow())
        threading.Thread(target=lambda: {action}, daemon=True).start()
        assert entered.wait(10)
        """
    )


def test_no_descriptor_takes_the_place_of_a_closed_standard_stream():
    output, _ = run_script("""
        import asyncio, os, polyrail

        async def main():
            saved = os.dup(1)
            os.close(0), os.close(1)
            with polyrail.Endpoint(polyrail.Context(rails="shm")) as endpoint:
                own = endpoint.add_peer(endpoint.address)
                asyncio.get_running_loop().call_later(0.01, endpoint.notify, own, 1)
                await endpoint.notifications
                taken = {os.readlink(f"/proc/self/fd/{number}") for number in (0, 1)}
            os.dup2(saved, 1)
            print(taken)

        asyncio.run(main())
    """)
    assert output == "{'/dev/null'}\n"
