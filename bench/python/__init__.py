"""The Python binding beside NIXL, Mooncake and Gloo. bench/run-python times them."""
