"""bench/wide notices wrong bytes, so that no library can win by skipping some."""

import numpy as np
import pytest
from python.pool import check, fill, make_pool
from runners import RunError

TENSORS = [
    pytest.param("cpu", marks=pytest.mark.torch),
    pytest.param("cuda", marks=pytest.mark.torch, id="real_gpu"),
]


@pytest.mark.parametrize("device", [None, *TENSORS])
@pytest.mark.parametrize(("pages", "words"), [(1000, 72), (40, 2048), (1, 100_000)])
def test_one_wrong_bit_anywhere_fails_the_check(
    request: pytest.FixtureRequest, device: str | None, pages: int, words: int
) -> None:
    torch = device and request.getfixturevalue("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    sent, arrived = make_pool(2 * pages * words, device).reshape(2, pages, words)
    fill(sent.reshape(-1))
    shuffle = np.random.default_rng(1).permutation
    source, target = shuffle(pages), shuffle(pages)
    arrived[target] = sent[source]
    pool = arrived.reshape(-1)
    check(pool, source, target)

    for word in (0, len(pool) // 2, -1):
        pool[word] ^= 1
        with pytest.raises(RunError, match="wrong bytes"):
            check(pool, source, target)
        pool[word] ^= 1
