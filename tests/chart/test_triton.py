import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.mark.parametrize("mode", ["cpu", "compile", pytest.param("cuda", marks=needs_gpu)])
def test_triton_kernels(mode, tmp_path):
    """Against PyTorch in the interpreter; compiled for an H100; against PyTorch on a GPU."""
    environment = os.environ | {
        "TRITON_INTERPRET": str(int(mode == "cpu")),
        "TRITON_CACHE_DIR": str(tmp_path),
    }
    command = [sys.executable, Path(__file__).with_name("triton_check.py"), mode]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
