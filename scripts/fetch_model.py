"""Puts the examples' model in the local cache, since their tests run with no network."""

from huggingface_hub import snapshot_download

MODEL = "distilbert/distilgpt2"
FILES = ["*config.json", "model.safetensors", "tokenizer.json", "vocab.json", "merges.txt"]

if __name__ == "__main__":
    try:
        snapshot_download(MODEL, allow_patterns=FILES, ignore_patterns="*/*")
    except OSError as error:
        raise SystemExit(f"{MODEL}: {error}") from None
