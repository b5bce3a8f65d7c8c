"""For the tests that run on CUDA wherever it is present."""

import pytest
import torch

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="this machine has no CUDA device")
DEVICES = [CPU, pytest.param(CUDA, marks=needs_cuda)]
