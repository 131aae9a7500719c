"""bench/wide notices wrong bytes, so that no library can win by skipping some."""

import numpy as np
import pytest
from python.side import check, fill
from runners import RunError


@pytest.mark.parametrize(("pages", "words"), [(1000, 72), (40, 2048), (1, 100_000)])
def test_one_wrong_bit_anywhere_fails_the_check(pages: int, words: int) -> None:
    sent, arrived = np.empty((2, pages, words), np.uint64)
    fill(sent.reshape(-1))
    shuffle = np.random.default_rng(1).permutation
    source, target = shuffle(pages), shuffle(pages)
    arrived[target] = sent[source]
    pool = arrived.reshape(-1)
    check(pool, source, target)

    for word in (0, len(pool) // 2, -1):
        damaged = pool.copy()
        damaged[word] ^= 1
        with pytest.raises(RunError, match="wrong bytes"):
            check(damaged, source, target)
