"""Describe the environment, and print the command that fixes each known problem."""

import argparse
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module, metadata
from importlib.util import find_spec

from mmwin import __version__
from mmwin.errors import (
    CORE_PACKAGES,
    OPENMMLAB_LIBRARIES,
    MissingPackageError,
    MmwinError,
    get_first_line,
    get_install_command,
    require_packages,
)
from mmwin.utils.process import suppress_warnings

OTHER_PACKAGES = ("numpy", "cv2", "triton", "faster_coco_eval", "onnxruntime")

INSTALL_MMCV_LITE_COMMAND = (
    "pip uninstall -y mmcv mmcv-full mmcv-lite && pip install mmcv-lite==2.1.0"
)

TORCH_BUILD_HINT = (
    "Install the PyTorch build that supports this GPU and the CUDA version that nvidia-smi shows: "
    "see docs/gpu.md."
)

# (regex for the import error, cause, command that fixes it). The first match is used.
IMPORT_ERROR_PATTERNS = (
    (
        r"libGL\.|libglib|libgthread|libxcb",
        "OpenCV needs desktop libraries that are not installed",
        "pip uninstall -y opencv-python && pip install --force-reinstall --no-deps "
        "opencv-python-headless",
    ),
    (
        r"MMCV==.* incompatible",
        "The OpenMMLab libraries reject this version of mmcv",
        INSTALL_MMCV_LITE_COMMAND,
    ),
    (r"mmcv/_ext.*|mmcv\._ext", "mmcv was compiled for another PyTorch", INSTALL_MMCV_LITE_COMMAND),
    (
        r"torchvision::\w+ does not exist|custom C\+\+ ops",
        "torchvision was built for another PyTorch",
        "pip install --force-reinstall torch torchvision",
    ),
    (
        r"Numpy is not available|numpy\.dtype size changed|_ARRAY_API|numpy\.core\.multiarray",
        "An installed package was built for NumPy 1",
        "pip install 'numpy<2' 'opencv-python<4.12'",
    ),
    (r"ftfy|'regex'", "mmseg imports packages that it does not declare", "pip install ftfy regex"),
    (
        r"pkg_resources",
        "setuptools no longer includes pkg_resources",
        "pip install 'setuptools<81'",
    ),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--prove",
        metavar="CONFIG",
        help="validate the Triton kernels on this config's blocks now, not when training starts",
    )
    parser.add_argument("--amp", action="store_true", help="validate in the dtype of `train --amp`")


def run_command(args: argparse.Namespace) -> None:
    distributions = metadata.packages_distributions()
    _print_field("mmwin", __version__)
    _print_field("Python", f"{platform.python_version()} ({sys.executable})")
    for name in (*CORE_PACKAGES, *OPENMMLAB_LIBRARIES, *OTHER_PACKAGES):
        versions = [
            f"{distribution} {metadata.version(distribution)}"
            for distribution in set(distributions.get(name, ()))
        ]
        _print_field(
            name, ", ".join(versions) or ("installed" if find_spec(name) else "not installed")
        )

    if find_spec("onnxruntime") and find_spec("cv2") and not (find_spec("torch") or args.prove):
        print(
            f"\nThis runs exported models alone. To train, run: {get_install_command('openmmlab')}"
        )
        return
    with suppress_warnings():
        problems = list(
            dict.fromkeys([*_find_package_conflicts(distributions), *_find_import_errors()])
        )
        if not problems:
            problems = list(_inspect_devices())
    for problem in problems:
        print(f"\n{problem}")
    if problems:
        raise MmwinError("This environment has problems. Apply the fixes above.")
    if args.prove:
        _validate_kernels(args.prove, args.amp)
    print("\nNo problems found.")


def _print_field(label: str, value: str) -> None:
    print(f"{label:<18}{value}")


def _find_package_conflicts(distributions: Mapping[str, list[str]]) -> Iterator[str]:
    """Yield a message for each module that several distributions have installed."""
    for name in ("mmcv", *OPENMMLAB_LIBRARIES):
        if len(conflicting := sorted(set(distributions.get(name, ())))) > 1:
            requirement = OPENMMLAB_LIBRARIES.get(name, "mmcv-lite==2.1.0")
            yield (
                f"{' and '.join(conflicting)} both install {name} and overwrite each other. "
                f"Run: pip uninstall -y {' '.join(conflicting)} && pip install {requirement}"
            )


def _find_import_errors() -> Iterator[str]:
    libraries = [name for name in OPENMMLAB_LIBRARIES if find_spec(name)]
    try:
        require_packages(*(libraries or ["mmdet"]))
    except MissingPackageError as error:
        yield str(error)
        return
    for module in (
        "torch",
        "cv2",
        "torchvision",
        "mmcv.ops",
        *(f"{library}.models" for library in libraries),
    ):
        try:
            imported = import_module(module)
            if module == "torch":
                imported.zeros(1).numpy()
        except Exception as error:  # A broken install can raise anything.
            yield explain_import_error(module, error)
            if not module.endswith(".models"):  # The remaining modules depend on this one.
                return


def explain_import_error(module: str, error: Exception) -> str:
    """Return the cause of `error`, raised by importing `module`, and the command that fixes it."""
    for pattern, cause, command in IMPORT_ERROR_PATTERNS:
        if re.search(pattern, str(error)):
            return f"{cause}. Run: {command}"
    return (
        f"{module} cannot be imported ({type(error).__name__}: {error}). "
        "Install into a fresh environment, as docs/install.md shows."
    )


def _inspect_devices() -> Iterator[str]:
    """Print each device and its autotuning cache. Yield a message for each unusable GPU."""
    import torch

    from mmwin.engine.kernel_validation import get_device_key
    from mmwin.ops import autotune
    from mmwin.ops.fused import dispatch
    from mmwin.utils.device import validate_device

    def print_device(device: torch.device, description: str, device_key: str) -> None:
        _print_field(
            str(device),
            f"{description}, attention on {dispatch.get_default_backend(device).backend}",
        )
        for key, value in autotune.load_cache(device_key).items():
            if key != "machine":
                _print_field("", f"{key}: {value}")

    is_compiled = sys.modules["mmcv._ext"].__name__ == "mmcv._ext"
    _print_field(
        "operators", "compiled mmcv" if is_compiled else "mmwin's fallbacks, based on torchvision"
    )
    print_device(torch.device("cpu"), f"{torch.get_num_threads()} threads", autotune.get_cpu_key())
    for index in range(torch.cuda.device_count()):
        try:
            device = validate_device(f"cuda:{index}")
        except MmwinError as error:
            cause = get_first_line(error.__cause__)
            yield f"cuda:{index} is present but cannot compute ({cause}). {TORCH_BUILD_HINT}"
            continue
        properties = torch.cuda.get_device_properties(index)
        print_device(
            device,
            f"{properties.name}, {properties.total_memory / 2**30:.0f} GiB",
            get_device_key(device),
        )
    if not torch.cuda.device_count() and _has_nvidia_gpu():
        yield f"nvidia-smi shows a GPU, but this PyTorch cannot use it. {TORCH_BUILD_HINT}"


def _has_nvidia_gpu() -> bool:
    if "CUDA_VISIBLE_DEVICES" in os.environ or not shutil.which("nvidia-smi"):
        return False
    return b"GPU 0" in subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout


def _validate_kernels(config: str, amp: bool) -> None:
    import torch
    from mmengine.registry import MODELS, init_default_scope

    from mmwin.config import load_config
    from mmwin.engine import kernel_validation
    from mmwin.ops.backend import supports_bfloat16

    if not torch.cuda.is_available():
        raise MmwinError("--prove validates the kernels on a GPU, but PyTorch detects none.")
    cfg = load_config(config)
    init_default_scope(cfg.default_scope)
    amp_dtype = torch.bfloat16 if supports_bfloat16() else torch.float16
    benchmark = kernel_validation.build_benchmark(
        MODELS.build(cfg.model), torch.device("cuda"), amp_dtype if amp else torch.float32
    )
    if not benchmark.blocks:
        raise MmwinError(f"{config} has no block that the Triton kernels support.")
    result = kernel_validation.get_validation_result(benchmark, ignore_cache=True)
    _print_field("result", str(result))
