"""Measure how time and memory grow with the pixel count, and over 1,000 different input sizes.

Run `python -m benchmarks.growth` on Linux.
"""

import random
import resource
from pathlib import Path

import torch

import mmwin
from benchmarks import measure
from tests.utils.step_memory import MIB, measure_step_memory
from tests.utils.workloads import Step, Workload

CPU = torch.device("cpu")
BACKBONES = {
    "Swin": (mmwin.SwinTransformer, (512, 512), (1616, 1616)),
    "CSWin": (mmwin.CSWinTransformer, (512, 512), (1616, 1616)),
    "Uformer": (mmwin.Uformer, (256, 256), (816, 816)),
}


def print_scaling_with_pixels() -> None:
    print("| Inference | Pixels | Time | Peak memory |\n|---|--:|--:|--:|")
    for name, (backbone_class, *sizes) in BACKBONES.items():
        measurements = []
        for size in sizes:
            step = Step(Workload(name, (1, *size)), backbone_class(), CPU)
            peak = measure_step_memory(step)["peak"]
            measurements.append((size[0] * size[1], measure.time_call(step, CPU), peak))
        ratios = " | ".join(
            f"{large / small:.1f}×" for small, large in zip(*measurements, strict=True)
        )
        print(f"| {name}-T, from {sizes[0][0]}² to {sizes[1][0]}² | {ratios} |", flush=True)


@torch.no_grad()
def print_memory_over_sizes() -> None:
    tiny_options = dict(embed_dims=32, depths=(2, 2, 2, 1), num_heads=(2, 2, 4, 8))
    models = [
        mmwin.SwinTransformer(**tiny_options).eval(),
        mmwin.CSWinTransformer(**tiny_options).eval(),
    ]
    sizes = [(h, w) for h in range(32, 200, 4) for w in range(32, 200, 4)]
    for size_count, size in enumerate(random.Random(0).sample(sizes, 1000), 1):
        for model in models:
            model(torch.zeros(1, 3, *size))
        if size_count % 200 == 0:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            print(f"After {size_count} sizes: {pages * resource.getpagesize() // MIB} MiB resident")


if __name__ == "__main__":
    print_memory_over_sizes()
    print_scaling_with_pixels()
