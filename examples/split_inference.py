"""One process runs a model's prefill and writes the paged KV cache to another, which decodes.

    python examples/split_inference.py "The port of Rotterdam is"

That starts both. On two hosts, start the decoder, and give the address that it prints to the other:

    python examples/split_inference.py --decoder
    python examples/split_inference.py --to ADDRESS "The port of Rotterdam is"

Needs torch and transformers.
"""

import argparse
import json
import math
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polyrail
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

PAGE_TOKENS = 16
MESSAGE_BYTES = 1 << 16
PATIENCE_SECONDS = 300


class PagedCache:
    """A pool of pages, each with one layer's keys or values for PAGE_TOKENS tokens."""

    def __init__(self, config: Any) -> None:
        heads = config.num_attention_heads
        self.layers = 2 * config.num_hidden_layers  # keys and values by turns
        self.pages = math.ceil(config.max_position_embeddings / PAGE_TOKENS)
        shape = (self.layers, self.pages, PAGE_TOKENS, heads, config.hidden_size // heads)
        # Any tensor would do, but a peer on this host copies fastest to memory from allocate().
        memory = polyrail.allocate(math.prod(shape) * torch.float32.itemsize)
        self.pool = torch.frombuffer(memory, dtype=torch.float32).view(shape)
        self.pool.fill_(math.nan)  # so that a page which was never written cannot pass for one
        self.page_bytes = self.pool[0, 0].nbytes

    def take_pages(self, tokens: int) -> torch.Tensor:
        """Scattered, as they are in a server that has been running for a while."""
        return torch.randperm(self.pages)[: math.ceil(tokens / PAGE_TOKENS)]

    def store(self, cache: Any, pages: torch.Tensor) -> None:
        tensors = [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
        by_token = torch.cat(tensors).transpose(1, 2)
        self.pool.flatten(1, 2)[:, self._slots(pages, by_token.shape[1])] = by_token

    def load(self, pages: torch.Tensor, tokens: int) -> DynamicCache:
        tensors = self.pool.flatten(1, 2)[:, self._slots(pages, tokens)].transpose(1, 2)
        cache = DynamicCache()
        for layer in range(self.layers // 2):
            cache.update(tensors[None, 2 * layer], tensors[None, 2 * layer + 1], layer)
        return cache

    @staticmethod
    def _slots(pages: torch.Tensor, tokens: int) -> torch.Tensor:
        return (pages[:, None] * PAGE_TOKENS + torch.arange(PAGE_TOKENS)).flatten()[:tokens]


def send_json(endpoint: polyrail.Endpoint, peer: polyrail.Peer, **fields: object) -> None:
    endpoint.send(peer, json.dumps(fields).encode()).wait(PATIENCE_SECONDS)


def receive_json(
    endpoint: polyrail.Endpoint, peer: polyrail.Peer | None
) -> tuple[polyrail.Peer, Any]:
    buffer = bytearray(MESSAGE_BYTES)
    transfer = endpoint.receive(peer, buffer)
    size = transfer.wait(PATIENCE_SECONDS)
    assert transfer.peer is not None
    return transfer.peer, json.loads(buffer[:size])


def next_token(model: Any, tokens: list[int], cache: DynamicCache) -> int:
    """The likeliest. The keys and values of `tokens` are added to the cache."""
    output = model(torch.tensor([tokens]), past_key_values=cache, logits_to_keep=1)
    return int(output.logits[0, -1].argmax())


def decode(endpoint: polyrail.Endpoint, model_name: str) -> None:
    """Serves one request."""
    print(endpoint.address.hex(), flush=True)
    model = AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.float32)
    paged = PagedCache(model.config)
    peer, request = receive_json(endpoint, None)
    pages = paged.take_pages(request["prompt_tokens"])
    # Once the block has ended no late write can land, so the pages could go to another request.
    with polyrail.expose(list(paged.pool), "w") as region:
        send_json(endpoint, peer, key=region.key.hex(), pages=pages.tolist())
        tokens = [endpoint.notifications.wait(PATIENCE_SECONDS).value]

    cache = paged.load(pages, request["prompt_tokens"])
    while len(tokens) < request["new_tokens"]:
        tokens.append(next_token(model, tokens[-1:], cache))
    send_json(endpoint, peer, tokens=tokens)


def prefill(endpoint: polyrail.Endpoint, addresses: Iterator[str], options: Any) -> None:
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    prompt = tokenizer.encode(options.prompt)
    room = model.config.max_position_embeddings - options.tokens
    if not 0 < len(prompt) <= room:
        sys.exit(f"The prompt has {len(prompt)} tokens, and needs from 1 to {room}.")
    cache = DynamicCache()
    first_token = next_token(model, prompt, cache)
    paged = PagedCache(model.config)
    pages = paged.take_pages(len(prompt))
    paged.store(cache, pages)

    peer = endpoint.add_peer(bytes.fromhex(next(addresses, "")))
    send_json(endpoint, peer, prompt_tokens=len(prompt), new_tokens=options.tokens)
    _, offer = receive_json(endpoint, peer)
    remote = endpoint.import_region(peer, bytes.fromhex(offer["key"]))
    # One transfer for every page of every layer: on each side, the region's buffers are the layers.
    # Its notification follows the last byte.
    with polyrail.expose(list(paged.pool), "") as local:
        moved = endpoint.write_pages(
            local,
            pages,
            remote,
            offer["pages"],
            paged.page_bytes,
            layers=paged.layers,
            notify=first_token,
        ).wait(PATIENCE_SECONDS)

    print(f"KV cache: {len(prompt)} tokens, {len(pages) * paged.layers} pages, {moved} bytes")
    for rail in endpoint.statistics().rails:
        if rail.bytes_sent:
            print(f"{rail.name}: {rail.bytes_sent} bytes")
    for event in endpoint.events.poll():
        if event.kind in ("link_suspect", "link_down"):
            print(f"{event.kind} on {event.rail}: {event.detail}")
    _, answer = receive_json(endpoint, peer)
    print(f"tokens: {answer['tokens']}")
    print(f"text: {tokenizer.decode(answer['tokens'])!r}")


@contextmanager
def find_decoder(options: Any) -> Iterator[Iterator[str]]:
    """Its address is taken only when it is needed, so that both load their models at once."""
    if options.to:
        yield iter([options.to])
        return
    command = [sys.executable, __file__, "--decoder", "--model", options.model]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as decoder:
        assert decoder.stdout
        try:
            yield decoder.stdout
        finally:
            decoder.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("prompt", nargs="?", default="The port of Rotterdam is")
    parser.add_argument("--tokens", type=int, default=24, help="how many to generate [24]")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="one of GPT-2's family")
    role = parser.add_mutually_exclusive_group()
    role.add_argument("--decoder", action="store_true", help="be only the decoder")
    role.add_argument("--to", metavar="ADDRESS", help="use the decoder that printed this")
    options = parser.parse_args()
    if options.tokens < 1:
        parser.error("--tokens must be at least 1")

    with torch.no_grad(), polyrail.Endpoint() as endpoint:
        if options.decoder:
            decode(endpoint, options.model)
        else:
            with find_decoder(options) as addresses:
                prefill(endpoint, addresses, options)


if __name__ == "__main__":
    main()
