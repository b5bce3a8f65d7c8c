"""Choosing a device, with stand-ins for the cards."""

import os
from datetime import timedelta
from unittest.mock import Mock, patch

import pytest
import torch

from paperkit import PaperkitError
from paperkit.runtime import devices, distributed

CUDA_13 = ["sm_75", "sm_80", "sm_90a", "sm_100", "compute_100"]


@pytest.fixture
def card(monkeypatch):
    def install(capability, built=CUDA_13, count=1):
        answers = {"is_available": True, "device_count": count, "current_device": 0, "set_device": None}
        answers |= {"get_device_capability": capability, "get_arch_list": built, "get_device_name": "card"}
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, Mock(return_value=answer))

    with patch.dict(os.environ, PAPERKIT_DEVICE=""):
        yield install


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (9, 0), (12, 0)])
def test_a_card_with_kernels_is_the_default(card, capability):
    card(capability)
    assert devices.pick_device().type == "cuda"


@pytest.mark.parametrize("capability", [(6, 0), (7, 0)])
def test_a_card_without_kernels_is_a_clear_error_and_the_cpu_still_works(card, capability):
    card(capability)
    with pytest.raises(PaperkitError, match=f"no kernels for this card, whose compute capability is {capability[0]}.0"):
        devices.pick_device()
    os.environ["PAPERKIT_DEVICE"] = "cpu"
    assert devices.pick_device().type == "cpu"


def test_a_gpu_that_is_not_there_is_a_clear_error(card):
    card((9, 0))
    os.environ["PAPERKIT_DEVICE"] = "cuda:1"
    with pytest.raises(PaperkitError, match="names GPU 1"):
        devices.pick_device()


@pytest.mark.parametrize(("named", "picked"), [("", "cpu"), ("mps", "mps")])
def test_a_mac_uses_mps_only_if_asked(monkeypatch, named, picked):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setenv("PAPERKIT_DEVICE", named)
    assert devices.pick_device().type == picked


def test_nccl_gets_a_short_timeout_and_only_the_gpus_tensors(card, monkeypatch):
    card((9, 0), count=2)
    os.environ.update(TORCHELASTIC_RUN_ID="0", WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", RANK="1", LOCAL_RANK="1")
    monkeypatch.setattr(distributed, "dist", dist := Mock(get_rank=lambda: 1, get_world_size=lambda: 2))
    with distributed.init_distributed() as group:
        assert devices.pick_device() == torch.device("cuda:1")
        for is_cuda in (True, False):
            group.all_reduce(Mock(is_cuda=is_cuda))
    assert {call.args for call in torch.cuda.set_device.call_args_list} == {(1,)}
    assert dist.new_group.call_args.kwargs == {"backend": "nccl", "timeout": timedelta(minutes=10)}
    assert [call.kwargs["group"] for call in dist.all_reduce.call_args_list] == [dist.new_group(), None]
