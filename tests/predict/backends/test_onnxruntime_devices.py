"""Device selection for ONNX files. Only the native session is mocked, not its Python wrapper."""

import numpy as np
import pytest

from mmwin.errors import MmwinError
from mmwin.predict import Predictor
from tests.utils.onnx_models import create_identity_segmentor

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
native = onnxruntime.capi._pybind_state
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
IMAGE = np.zeros((8, 8, 3), np.uint8)


@pytest.fixture
def model_path(tmp_path):
    return create_identity_segmentor(tmp_path / "model.onnx")


@pytest.fixture
def mock_cuda(monkeypatch):
    """Return a function that simulates onnxruntime-gpu with one GPU and the given `failure`."""
    native_session_class = native.InferenceSession

    def install_mock(failure=None):
        class MockSession:
            def __init__(self, *arguments):
                self.session = native_session_class(*arguments)

            def __getattr__(self, name):
                return getattr(self.session, name)

            def initialize_session(self, providers, options, disabled_optimizers):
                if CUDA in providers and (failure == "driver" or options[0]["device_id"] != "0"):
                    raise RuntimeError("CUDA failure 101: invalid device ordinal")
                self.providers = [CPU] if failure == "libraries" else providers
                self.session.initialize_session([CPU], [{}], disabled_optimizers)

            def get_providers(self):
                return self.providers

            def run(self, *arguments):
                if failure == "run" and CUDA in self.providers:
                    raise native.EPFail("CUDNN failure")
                return self.session.run(*arguments)

        monkeypatch.setattr(native, "InferenceSession", MockSession)
        monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None, raising=False)
        for module in (native, onnxruntime):
            monkeypatch.setattr(module, "get_available_providers", lambda: [CUDA, CPU])

    return install_mock


@pytest.mark.parametrize(
    ("device", "expected"), [(None, CUDA), ("cuda", CUDA), ("cuda:0", CUDA), ("cpu", CPU)]
)
def test_session_uses_requested_provider(mock_cuda, model_path, device, expected):
    mock_cuda()
    assert Predictor(model_path, device=device).model.get_providers()[0] == expected


@pytest.mark.parametrize(
    ("failure", "device"), [("libraries", "cuda"), ("driver", "cuda"), (None, "cuda:1")]
)
def test_session_rejects_unusable_cuda_device(mock_cuda, model_path, failure, device):
    mock_cuda(failure)
    with pytest.raises(MmwinError, match=f"on the device '{device}'.*`device` to cpu"):
        Predictor(model_path, device=device)


def test_session_rejects_cuda_in_cpu_build(model_path, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CPU])
    with pytest.raises(MmwinError, match="Install onnxruntime-gpu"):
        Predictor(model_path, device="cuda")


@pytest.mark.parametrize("device", ["", "mps", "cuda:", "cuda:-1", "cuda:x", "cpu:x"])
def test_session_rejects_invalid_device_name(mock_cuda, model_path, device):
    mock_cuda()
    with pytest.raises(MmwinError, match=f"`device`.*got '{device}'"):
        Predictor(model_path, device=device)


def test_session_does_not_retry_failed_run_on_cpu(mock_cuda, model_path):
    mock_cuda("run")
    with pytest.raises(native.EPFail):
        Predictor(model_path, device="cuda")(IMAGE)


def test_session_warns_when_default_device_is_cpu(mock_cuda, model_path):
    mock_cuda("libraries")
    with pytest.warns(UserWarning, match="runs on the CPU"):
        assert Predictor(model_path).model.get_providers() == [CPU]


def test_session_warns_about_int8_on_cuda(mock_cuda, model_path):
    model = onnx.load(model_path)
    model.producer_name = pytest.importorskip("onnxruntime.quantization.quant_utils").__producer__
    onnx.save(model, model_path)
    mock_cuda()
    with pytest.warns(UserWarning, match="int8 operators on the CPU"):
        Predictor(model_path, device="cuda")


def test_session_attributes_invalid_file_to_file(mock_cuda, model_path):
    model_path.write_text("<html>")
    mock_cuda()
    with pytest.raises(MmwinError, match="export it again"):
        Predictor(model_path, device="cuda")
