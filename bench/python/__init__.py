"""The Python binding beside NIXL, Mooncake and Gloo. bench/wide times them."""
