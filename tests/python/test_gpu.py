"""CUDA tensors on the model of the driver."""

import os
from pathlib import Path

import pytest
from support import run_script


def test_cuda_tensors_on_the_model():
    model = os.environ.get("CUDA_MODEL_DIRECTORY")
    if not model:
        pytest.skip("CUDA_MODEL_DIRECTORY is not set; scripts/test sets it")
    tests = Path(__file__).with_name("on_cuda_model.py")
    source = "import sys, pytest; sys.stdout = sys.stderr; sys.exit(pytest.main(sys.argv[1:]))"
    run_script(source, "-q", str(tests), env={**os.environ, "LD_LIBRARY_PATH": model})
