"""bench/wide: every feature through every interface, beside its best peer. See rows.py."""
