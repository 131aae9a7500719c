"""What both processes of test_real_gpu.py use. A seed gives both the same contents."""

import torch

MIB = 1 << 20
GIB = 1 << 30


def contents(count, seed, dtype=torch.uint8):
    generator = torch.Generator("cuda").manual_seed(seed)
    values = torch.randint(1, 120, (count,), generator=generator, device="cuda", dtype=torch.uint8)
    return values.to(dtype)


def blank(count, dtype=torch.uint8):
    return torch.zeros(count, device="cuda", dtype=dtype)


def holds(tensor, seed):
    return torch.equal(tensor, contents(tensor.numel(), seed, tensor.dtype))


def compute_for(seconds):
    """Holds up the current stream with a kernel, for at least this long."""
    torch.cuda._sleep(int(seconds * 2e9))
