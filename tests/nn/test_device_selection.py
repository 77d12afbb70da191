"""Resolving the `device` option."""

from itertools import count

import pytest
import torch

from shapeparts import InputError
from shapeparts.nn import devices


@pytest.mark.parametrize(
    ("is_available", "is_usable", "benefits_from_gpu", "expected_device"),
    [(True, True, True, "cuda:0"), (False, True, True, "cpu"), (True, False, True, "cpu"), (True, True, False, "cpu")],
)
def test_auto_selects_gpu_only_if_usable_and_beneficial(
    is_available, is_usable, benefits_from_gpu, expected_device, monkeypatch
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: is_available)
    monkeypatch.setattr(devices, "_is_device_usable", lambda device: is_usable)
    assert devices.select_device("auto", benefits_from_gpu) == expected_device


def test_local_ranks_take_the_gpus_in_rotation(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(devices, "_is_device_usable", lambda device: True)
    monkeypatch.setattr(devices, "get_local_rank", count().__next__)
    assert [devices.select_device("cuda") for _ in range(3)] == ["cuda:0", "cuda:1", "cuda:0"]


@pytest.mark.parametrize("device", ["cuda:99", "abacus"])
def test_unusable_device_is_rejected(device):
    with pytest.raises(InputError, match=device):
        devices.select_device(device)
