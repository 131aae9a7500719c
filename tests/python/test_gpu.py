"""CUDA tensors: on the model of the driver, and PyTorch's on a real GPU."""

import os
from pathlib import Path

import pytest
from support import PATIENCE, run_script


def test_cuda_tensors_on_the_model():
    model = os.environ.get("CUDA_MODEL_DIRECTORY")
    if not model:
        pytest.skip("CUDA_MODEL_DIRECTORY is not set; scripts/test sets it")
    tests = Path(__file__).with_name("on_cuda_model.py")
    source = "import sys, pytest; sys.stdout = sys.stderr; sys.exit(pytest.main(sys.argv[1:]))"
    run_script(source, "-q", str(tests), env={**os.environ, "LD_LIBRARY_PATH": model})


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_torch_tensors_on_a_real_gpu_follow_their_stream(make_pair, torch, dtype):
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    pair = make_pair("shm,cuda_ipc")
    source, target = torch.zeros(2, 1 << 20, device="cuda").to(getattr(torch, dtype))
    torch.cuda.synchronize()
    with pair.remote(target) as remote, torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        source.fill_(2)
        pair.near.write(source, remote).wait(PATIENCE)
    assert bool((target.float() == 2).all())
