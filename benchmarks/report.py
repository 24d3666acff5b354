"""Format the benchmark results as the tables of the manual.

`python -m benchmarks.report` rewrites those tables from the files in `benchmarks/results`.
"""

import json
import re
from pathlib import Path
from statistics import median
from typing import Any

Row = dict[str, Any]
ROOT = Path(__file__).resolve().parents[1]
PAGES = ROOT / "README.md", ROOT / "docs/speed.md"
NOISE_FACTOR = 1.15  # Ratios differ by up to this factor between runs.
HEADERS = {
    "jobs": "| Job | Speed | Peak memory |\n|---|--:|--:|",
    "commands": "| Job | Per step (ms) | Peer (ms) | Speed-up | Whole command, ours / peer (s) "
    "| Peak memory, ours / peer (MiB) |\n|---" + "|--:" * 5 + "|",
    "backbones": "| Work | mmwin (ms) | Fastest eager peer (ms) | Speed-up | Time over the floor "
    "| Memory, ours / peer (MiB) |\n|---" + "|--:" * 5 + "|",
}


def find_fastest_baseline(row: Row, compiled: bool = False) -> str | None:
    baselines = [
        n for n in row["ms"] if not n.startswith("mmwin") and n.endswith("compiled") == compiled
    ]
    return min(baselines, key=lambda name: median(row["ms"][name]), default=None)


def format_speedup(row: Row, mmwin_name: str, compiled: bool = False) -> str:
    ratio = median(row["ms"][find_fastest_baseline(row, compiled)]) / median(row["ms"][mmwin_name])
    return f"level ({ratio:.2f})" if 1 / NOISE_FACTOR < ratio < NOISE_FACTOR else f"{ratio:.1f}×"


def format_lines(row: Row, brief: bool = False) -> list[str]:
    """Return one table line for each mmwin implementation in `row`."""
    return [_format_line(row, name, brief) for name in row["ms"] if name.startswith("mmwin")]


def _format_line(row: Row, mmwin_name: str, brief: bool) -> str:
    def format_timing(name: str) -> str:
        ms = row["ms"][name]
        return f"{median(ms):,.0f}" + f" ±{(max(ms) - min(ms)) / 2:.0f}" * (len(ms) > 1)

    baseline, ratio, memory = find_fastest_baseline(row), format_speedup(row, mmwin_name), ""
    title = row["work"] + mmwin_name.removeprefix("mmwin")
    if "mib" in row:
        mmwin_mib, baseline_mib = row["mib"][mmwin_name], row["mib"][baseline]
        memory = (
            f"{mmwin_mib:,} / {baseline_mib:,} = " * (not brief)
            + f"{mmwin_mib / max(baseline_mib, 1):.2f}"
        )
    if find_fastest_baseline(row, compiled=True):
        ratio += f" ({format_speedup(row, mmwin_name, compiled=True)} against compiled)"
    if brief:
        cells = [title, ratio, memory]
    elif "command_s" in row:
        command_seconds = f"{row['command_s'][mmwin_name]:.0f} / {row['command_s'][baseline]:.0f}"
        cells = [
            title,
            format_timing(mmwin_name),
            format_timing(baseline),
            ratio,
            command_seconds,
            memory,
        ]
    else:
        floor = f"{median(row['ms'][mmwin_name]) / row['floor_ms']:.1f}" if row["floor_ms"] else ""
        cells = [
            title,
            format_timing(mmwin_name),
            f"{baseline} {format_timing(baseline)}",
            ratio,
            floor,
            memory,
        ]
    return f"| {' | '.join(cells)} |"


def format_table(name: str) -> str:
    """Return the table of the suite `name`. "jobs" is the short form of "commands"."""
    brief = name == "jobs"
    file = ROOT / "benchmarks/results" / f"{'commands' if brief else name}.json"
    results = json.loads(file.read_text(encoding="utf-8"))
    rows = [row for row in results["rows"] if not brief or row["work"].endswith(("train", "test"))]
    body = [line for row in rows for line in format_lines(row, brief)]
    caption = f"Measured on {results['device']}, with PyTorch {results['torch']}."
    return "\n".join([HEADERS.get(name, HEADERS["backbones"]), *body, "", caption])


def update_tables(page: str) -> str:
    """Return `page` with a regenerated table after each `<!-- results: NAME -->`."""
    pattern = re.compile(r"(<!-- results: (\w+) -->\n).*?(<!-- end -->)", re.S)
    return pattern.sub(lambda match: f"{match[1]}{format_table(match[2])}\n{match[3]}", page)


if __name__ == "__main__":
    for file in PAGES:
        file.write_text(update_tables(file.read_text(encoding="utf-8")), encoding="utf-8")
