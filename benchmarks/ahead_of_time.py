"""Compile the Triton kernels for GPUs that need not be present, and report their resource usage.

Run `python -m benchmarks.ahead_of_time`. It fails if a kernel needs too much shared memory.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from benchmarks.counts import intercept_kernel_launches
from mmwin.ops import use_backend
from mmwin.ops.triton.launcher import NUM_STAGES, NUM_WARPS
from tests.utils.block_cases import BLOCK_CASES

SHARED_MEMORY_LIMITS = {80: 163 * 1024, 90: 227 * 1024}  # bytes per thread block
QUICK_CASES = "shifted window 7", "shifted window 12", "stripes of 7"


def collect_kernel_calls(names: list[str]) -> Iterator[tuple[str, Any, tuple[Any, ...]]]:
    """Yield the case name, kernel and arguments of each kernel that bfloat16 training launches."""
    for name in names:
        block, launches = BLOCK_CASES[name](), {}

        def record(kernel: Any, arguments: tuple[Any, ...], launches: dict = launches) -> None:
            mode = dict(zip(kernel.arg_names, arguments, strict=True)).get("MODE")
            launches[kernel.__name__, mode] = kernel, arguments

        with (
            use_backend("triton"),
            intercept_kernel_launches(record),
            torch.autocast("cpu", torch.bfloat16),
        ):
            block(torch.randn(2, 50, 84, len(block.norm1.weight))).sum().backward()
        yield from ((name, *call) for call in launches.values())


def measure_resources(kernel: Any, arguments: tuple[Any, ...], capability: int) -> dict[str, int]:
    """Return shared memory and stack (spilled registers) in bytes, and registers per thread."""
    signature, constants, attributes = {}, {}, {}
    for i, (parameter, value) in enumerate(zip(kernel.params, arguments, strict=True)):
        if parameter.is_constexpr or value is None:
            signature[parameter.name], constants[parameter.name] = "constexpr", value
        else:
            signature[parameter.name] = "i32" if isinstance(value, int) else mangle_type(value)
        if torch.is_tensor(value):
            attributes[i,] = [["tt.divisibility", 16]]
    compiled = triton.compile(
        ASTSource(kernel, signature, constants, attributes),
        GPUTarget("cuda", capability, 32),
        {"num_warps": NUM_WARPS, "num_stages": NUM_STAGES},
    )
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin.name]
        usage = dict(re.findall(r"(REG|STACK):(\d+)", subprocess.check_output(command, text=True)))
    registers, stack = int(usage["REG"]), int(usage["STACK"])
    return {"shared": compiled.metadata.shared, "registers": registers, "spilled": stack}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--few", action="store_true", help=f"only {', '.join(QUICK_CASES)}")
    print(
        "| Case | Kernel | GPU | Shared memory (B) | Registers | Spilled (B) |\n" + "|---" * 6 + "|"
    )
    case_names = list(QUICK_CASES if parser.parse_args().few else BLOCK_CASES)
    for name, kernel, arguments in collect_kernel_calls(case_names):
        for capability, limit in SHARED_MEMORY_LIMITS.items():
            usage = measure_resources(kernel, arguments, capability)
            cells = name, kernel.__name__, f"sm_{capability}", *map(str, usage.values())
            print(f"| {' | '.join(cells)} |", flush=True)
            if usage["shared"] > limit:
                sys.exit(f"{kernel.__name__} exceeds the {limit} bytes of sm_{capability}")


if __name__ == "__main__":
    main()
