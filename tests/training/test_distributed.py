import subprocess
import sys
from pathlib import Path


def test_two_processes_have_the_gradients_of_one(loopback):
    script = Path(__file__).with_name("two_processes.py")
    command = [sys.executable, "-m", "torch.distributed.run", *loopback.split(), "--nproc-per-node=2", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert done.stdout.count("gradients agree") == 2, done.stderr[-3000:]
