"""examples/split_inference.py gives the tokens of a single process, whatever befalls a link."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from links.hosts import Link, new_host, two_hosts
from runners import RunError

pytestmark = pytest.mark.torch

MODEL = "distilbert/distilgpt2"
EXAMPLE = [sys.executable, str(Path(__file__).parents[2] / "examples" / "split_inference.py")]
# The model is downloaded before the tests, which can reach no hub.
ENVIRONMENT = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
PATIENCE_SECONDS = 240
NEW_TOKENS = 16
# The likeliest way to go on is to quote the start, so the answer hangs on the whole cache.
OPENING = (
    "The harbour master of Ostend keeps eleven green lanterns in a shed behind the fish market"
)
PROMPT = " ".join(
    [f"{OPENING}, and lights them at dusk."]
    + [f"On day {day} a ship brought {7 * day + 3} crates of tea." for day in range(1, 14)]
    + ["The harbour master of"]
)
REQUEST = ["--tokens", str(NEW_TOKENS), PROMPT]
# Until the cut, the cache would take about six seconds to cross.
CRAWL_MEGABITS = 4
BYTES_BEFORE_CUT = 600_000


@pytest.fixture(scope="module")
def single_process_tokens() -> list[int]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    prompt = AutoTokenizer.from_pretrained(MODEL, local_files_only=True)(
        PROMPT, return_tensors="pt"
    )
    model = AutoModelForCausalLM.from_pretrained(MODEL, local_files_only=True)
    output = model.generate(**prompt, do_sample=False, max_new_tokens=NEW_TOKENS)
    tokens: list[int] = output[0, prompt["input_ids"].shape[1] :].tolist()
    assert len(set(tokens)) > NEW_TOKENS // 2, "a model that repeats itself would prove little"
    return tokens


@contextmanager
def start(command: list[str], **environment: str) -> Iterator[subprocess.Popen[str]]:
    variables = {**os.environ, **ENVIRONMENT, **environment}
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def output_of(process: subprocess.Popen[str]) -> str:
    output, _ = process.communicate(timeout=PATIENCE_SECONDS)
    assert process.returncode == 0, output
    return output


def field(output: str, pattern: str) -> object:
    found = re.search(pattern, output, re.MULTILINE)
    assert found, f"{pattern} is not in:\n{output}"
    return json.loads(found[1])


def arrived(link: Link) -> int:
    """By the kernel's count at the decoder's end, with headers."""
    counters = Path(f"/proc/{link.receiver.pid}/net/dev").read_text()
    return int(counters.split(f"{link.interface}:")[1].split()[0])


def test_the_decoder_gives_a_single_processes_tokens(single_process_tokens: list[int]) -> None:
    with start([*EXAMPLE, *REQUEST]) as both:
        output = output_of(both)
    assert field(output, r"^tokens: (.*)") == single_process_tokens
    assert re.search(r"^shm: \d{7,} bytes", output, re.MULTILINE), output


@pytest.fixture
def links() -> Iterator[list[Link]]:
    try:
        with new_host(1):
            pass
    except RunError as error:
        pytest.skip(str(error))
    with two_hosts([CRAWL_MEGABITS, CRAWL_MEGABITS]) as both:
        yield both


def test_a_link_cut_in_mid_transfer_changes_no_token(
    links: list[Link], single_process_tokens: list[int]
) -> None:
    doomed, survivor = links
    rails = f"{doomed.rail},{survivor.rail}"
    with ExitStack() as stack:
        command = doomed.receiver.command(*EXAMPLE, "--decoder")
        decoder = stack.enter_context(start(command, POLYRAIL_RAILS=rails))
        assert decoder.stdout
        command = doomed.sender.command(*EXAMPLE, "--to", decoder.stdout.readline().strip())
        prefill = stack.enter_context(start(command + REQUEST, POLYRAIL_RAILS=rails))

        deadline = time.monotonic() + PATIENCE_SECONDS
        while arrived(doomed) < BYTES_BEFORE_CUT:
            assert prefill.poll() is None, "it ended before the link had carried its share"
            assert time.monotonic() < deadline
            time.sleep(0.01)
        doomed.cut("down-far")
        at_the_cut = [arrived(link) for link in links]
        survivor.shape(1000)

        output = output_of(prefill)
        output_of(decoder)

    cache_bytes = field(output, r"^KV cache: .* (\d+) bytes")
    assert isinstance(cache_bytes, int)
    assert sum(at_the_cut) < cache_bytes, "the cut came too late"
    assert arrived(doomed) == at_the_cut[0], "the link was not cut"
    assert arrived(survivor) > cache_bytes - at_the_cut[0]
    assert f"link_down on {doomed.rail}" in output
    assert field(output, r"^tokens: (.*)") == single_process_tokens
