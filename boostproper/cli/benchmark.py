"""The `boostproper benchmark` command."""

import io
from argparse import Namespace

import matplotlib

from boostproper.atomic_write import write_atomically
from boostproper.benchmarking.measuring import FOLD_COUNT, benchmark
from boostproper.cli.job import CommandContext

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def run_benchmark(options: Namespace) -> None:
    if not 1 <= options.cv <= FOLD_COUNT:
        raise ValueError(f"--cv must be from 1 to {FOLD_COUNT}, got {options.cv}")
    if options.plot and options.plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise ValueError(f"--plot must end in one of {', '.join(_PLOT_SUFFIXES)}, got {options.plot.name!r}")
    context = CommandContext(options, FOLD_COUNT, [options.plot])
    result = benchmark(**context.arguments, calibrate=options.calibrate)
    context.print_result(result)
    if options.plot:
        matplotlib.use("agg")
        result.plot().savefig(buffer := io.BytesIO(), format=options.plot.suffix[1:].lower(), dpi=120)
        write_atomically(options.plot, buffer.getvalue())
    context.print_message(f"\nWrote {options.plot}" if options.plot else "\n--plot PATH plots the loss against time.")
    curves = {name: result.curves.loc[name].reset_index().to_dict("list") for name in result.table.index}
    context.write_json(result, rows=result.rows, curves=curves)
