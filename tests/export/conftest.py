import pytest

from mmwin.export import exporter as exporter_module


@pytest.fixture(autouse=True)
def require_onnx():
    pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")


@pytest.fixture(params=["dynamo", "torchscript"])
def exporter(request, monkeypatch):
    """Each of PyTorch's two exporters that this version has."""
    if request.param == "dynamo" and not exporter_module.HAS_DYNAMO_EXPORTER:
        pytest.skip("this PyTorch has only the TorchScript exporter")
    monkeypatch.setattr(exporter_module, "HAS_DYNAMO_EXPORTER", request.param == "dynamo")
    return request.param
