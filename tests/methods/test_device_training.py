"""Every method trains and predicts on a device other than the CPU: a fake one, and a CUDA GPU if there is one."""

import numpy as np
import pytest
import torch
from fake_device import enable_fake_device, is_on_fake_device

import shapeparts as sp
from shapeparts.methods.voxels import training as voxel_training
from shapeparts.nn import training
from shapeparts.nn.sparse.torch_executor import TorchExecutor
from shapeparts.runtime import threads

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA GPU")


@pytest.fixture(params=["fake", pytest.param("cuda", marks=requires_cuda)])
def device(request, monkeypatch):
    if request.param == "cuda":
        yield "cuda"
        return
    monkeypatch.setattr(threads, "get_thread_count", lambda: 1)  # PyTorch's modes are thread-local
    with enable_fake_device() as device_name:
        yield device_name


def test_fake_device_rejects_host_operands_and_numpy_conversion():
    with enable_fake_device() as device_name:
        tensor = torch.ones(2, device=device_name)
        assert (tensor + 1).cpu().numpy().tolist() == [2, 2]
        with pytest.raises(RuntimeError, match="two devices"):
            tensor + torch.ones(2)
        with pytest.raises(TypeError, match="NumPy"):
            (2 * tensor).numpy()


@pytest.mark.parametrize(
    ("supervision_kind", "options"),
    [
        pytest.param("tags", {}, id="voxels_tags"),
        pytest.param("labels", {"method": "voxels"}, id="voxels_labels"),
        pytest.param("labels", {"method": "patches"}, id="patches"),
        pytest.param("tags", {"recipe": sp.Paper(grid=16)}, id="paper_dense"),
        pytest.param("labels", {"recipe": sp.Paper(grid=16, sparse=True)}, id="paper_sparse"),
    ],
)
def test_model_trained_on_device_predicts_the_same_on_cpu(
    supervision_kind, options, device, few_chairs, tmp_path, monkeypatch
):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)  # checkpoints copy tensors to the host
    model_path = tmp_path / "a.model"
    supervision = {supervision_kind: getattr(few_chairs, supervision_kind)}
    sp.train(few_chairs.shapes, effort=0.01, device=device, out=model_path, **supervision, **options)
    cpu_model = sp.load_model(model_path, device="cpu")
    device_model = sp.load_model(model_path, device=device)
    if device_model.estimator.method == "voxels":
        assert isinstance(device_model.estimator.executor, TorchExecutor)
    else:
        parameters = list(device_model.estimator.network.parameters())
        assert all(parameter.is_cuda or is_on_fake_device(parameter) for parameter in parameters)

    shape = sp.load(few_chairs.shapes / "c0.obj")
    difference = cpu_model.segment(shape).probability - device_model.segment(shape).probability
    assert np.abs(difference).mean() < 0.005
    assert len(sp.match(device_model, shape, shape).element) == len(shape)
    if options.get("method") != "patches":
        sp.draw_layers(device_model, shape, tmp_path / "layers.png")
        assert (tmp_path / "layers.png").read_bytes().startswith(b"\x89PNG")


def test_torch_executor_trains_voxel_model(few_chairs, monkeypatch):
    monkeypatch.setattr(voxel_training, "create_executor", TorchExecutor)
    model = sp.train(few_chairs.shapes, labels=few_chairs.labels, effort=0.03, method="voxels", any_orientation=False)
    assert sp.evaluate(model, few_chairs.shapes, few_chairs.labels).accuracy > 0.75


@requires_cuda
def test_gpu_learns_armrests(chairs, held_out_chairs):
    model = sp.train(chairs.shapes, tags=chairs.tags, effort=0.4, device="cuda")
    assert sp.evaluate(model, held_out_chairs.shapes, held_out_chairs.labels).parts["armrest"].ap > 0.9
