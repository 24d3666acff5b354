"""Compare training runs: best and final metrics, the settings that differ, and their curves.

Runs that differ only in their seed share a row, with the mean and the standard deviation.

mmwin compare work_dirs/baseline_* work_dirs/no_shift_* --out ablation.tex --plot ablation.pdf
"""

from argparse import ArgumentParser, Namespace

from mmwin.cli.table_output import add_table_arguments, parse_local_path, print_notes, write_tables
from mmwin.experiments import comparison, curves
from mmwin.utils.tables import resolve_table_format


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", type=parse_local_path, metavar="RUN", help="a run's work directory")
    add(
        "--metrics",
        nargs="+",
        metavar="NAME",
        help="validation metrics, such as bbox_mAP_50 (default: the task's main ones)",
    )
    add(
        "--plot",
        dest="plot_path",
        type=parse_local_path,
        metavar="FILE",
        help=f"a .png, .pdf or .svg file for the curves (default: {curves.DEFAULT_PLOT_PATH})",
    )
    add_table_arguments(parser)


def run_command(args: Namespace) -> None:
    table_format = resolve_table_format(args.table_format, args.output_path)
    plot_path = curves.resolve_plot_path(args.plot_path)
    groups = comparison.load_run_groups(args.runs)
    metric_names = comparison.select_metrics(groups, args.metrics)
    tables = comparison.build_comparison_tables(groups, metric_names, table_format == "csv")
    write_tables(tables, table_format, args.output_path)
    curves.save_curves(groups, metric_names, plot_path)
    print_notes(*comparison.describe_incomplete_runs(groups), f"The curves are in {plot_path}")
