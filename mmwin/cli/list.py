"""List the shipped configs with their published results, or count parameters and FLOPs."""

from argparse import ArgumentParser, Namespace
from itertools import groupby
from pathlib import Path

from mmwin.config import find_config, load_config
from mmwin.errors import MmwinError
from mmwin.zoo import ZooEntry, load_zoo_entries
from mmwin.zoo.published import find_zoo_entry


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "name",
        nargs="?",
        default="",
        help="a config's name or path, to count its parameters and FLOPs; or part of a name",
    )
    parser.add_argument(
        "--size",
        type=int,
        nargs=2,
        metavar=("HEIGHT", "WIDTH"),
        help="the image size at which to count FLOPs (default: the paper's)",
    )


def run_command(args: Namespace) -> None:
    zoo = load_zoo_entries()
    matches = [entry for entry in zoo.values() if args.name.lower() in entry.name]
    if matches and args.name not in zoo and not Path(args.name).is_file():
        if args.size:
            raise MmwinError(f"--size needs one config's full name, such as {matches[0].name}.")
        _print_table(matches)
        return
    if args.size and min(args.size) < 1:
        raise MmwinError(f"--size needs a height and a width of at least 1, got {args.size}.")
    path = find_config(args.name).resolve()
    _print_costs(path, args.size and tuple(args.size))
    if entry := find_zoo_entry(path):
        _print_published_results(entry)


def _print_table(matches: list[ZooEntry]) -> None:
    width = max(len(entry.name) for entry in matches)
    print(f"{'Config':{width}}  Parameters  Weights  Published result")
    for _, entries in groupby(matches, lambda entry: entry.family):
        print()
        for entry in entries:
            parameters, weights = entry.parameters or "", "yes" if entry.weights else ""
            row = f"{entry.name:{width}}  {parameters:>10}  {weights:7}  {entry.results_summary}"
            print(row.rstrip())
    print("\nResults and weights are the authors'. `mmwin list NAME` counts parameters and FLOPs.")


def _print_costs(path: Path, size: tuple[int, int] | None) -> None:
    from mmwin.zoo.cost import count_model_cost, get_default_input_size

    cfg = load_config(path)
    size = size or get_default_input_size(cfg)
    _print_field("Config", str(path))
    cost = count_model_cost(cfg, size)
    _print_field("Parameters", f"{cost.parameter_count / 1e6:.2f}M")
    _print_field("FLOPs", f"{cost.flops / 1e9:.1f}G at {size[0]}×{size[1]}")


def _print_published_results(entry: ZooEntry) -> None:
    published = [entry.results_summary, entry.parameters and f"{entry.parameters} parameters"]
    if entry.flops and entry.input_size:
        published.append(f"{entry.flops} FLOPs at {entry.input_size[0]}×{entry.input_size[1]}")
    _print_field("Published", "; ".join(filter(None, published)) or "nothing")
    _print_field("Weights", entry.weights or "no download link")
    if entry.notes:
        _print_field("Note", entry.notes)
    for quantity, deviation in entry.deviations.items():
        _print_field("Note", f"{quantity} differ from the published value. {deviation.cause}")


def _print_field(label: str, text: str) -> None:
    print(f"{label:12}{text}")
