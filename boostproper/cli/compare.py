"""The `boostproper compare` command."""

from argparse import Namespace
from typing import Any

from boostproper.cli.job import CommandContext
from boostproper.cli.output import wrap_lines
from boostproper.cli.saving import format_instructions, save_best_model
from boostproper.comparison.cross_validation import compare
from boostproper.data.splitting import MAX_FOLDS
from boostproper.rules import registry


def run_compare(options: Namespace) -> None:
    select_by = registry.rule(options.select_by)
    if options.cv < 2:
        raise ValueError(f"--cv must be at least 2, got {options.cv}")
    if options.save and options.cv > MAX_FOLDS:
        raise ValueError(f"--save merges at most {MAX_FOLDS} folds, got --cv {options.cv}")
    context = CommandContext(options, options.cv, [options.html, options.save])
    result = compare(**context.arguments, select_by=select_by)
    context.print_result(result)
    if options.html:
        result.to_html(options.html, title=f"Forecasts of {context.data.y.name} in {context.source}")
        context.print_message(f"\nWrote {options.html}")
    fields: dict[str, Any] = {"rows": len(result.y), "classes": result.classes.tolist()}
    fields |= {name: getattr(result, name) for name in ("winner", "contenders", "better", "worse", "summary")}
    if options.save:
        fields["model"] = save_best_model(result, options.save)
        context.print_message(f"\n{wrap_lines(format_instructions(fields['model']))}")
    context.write_json(result, **fields)
