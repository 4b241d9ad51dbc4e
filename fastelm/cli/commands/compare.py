"""Score several models on the same splits, and test the differences for significance."""

import argparse
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fastelm.cli import options
from fastelm.cli.estimators import MODELS, build_estimator, reject_unused_parameters
from fastelm.cli.terminal import print_json

ON_REQUEST = ("ga-elm", "de-elm", "gwo-elm", "auto-elm", "kernel-elm")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--model",
        action="append",
        choices=[*MODELS, "default", "all"],
        metavar="NAME",
        help=f"repeatable: {', '.join(MODELS)}, all, or default, "
        f"which omits {', '.join(ON_REQUEST)}",
    )
    add(
        "--reference",
        choices=list(MODELS),
        metavar="NAME",
        help="the model that the others are tested against (default: pso-elm, or else the first)",
    )
    add("--splits", type=options.build_integer_parser(2), default=5, metavar="N", help="default: 5")
    options.add_split_option(parser)
    add(
        "-o",
        "--output",
        type=Path,
        action="append",
        default=[],
        metavar="TABLE",
        help="write the table as .tex, .csv, .xlsx or .parquet; repeatable",
    )
    add("--report", type=Path, metavar="FILE.html", help="write a report with plots")
    options.add_experiment_options(parser)


def run_command(args: argparse.Namespace) -> None:
    from fastelm.cli.comparison import compare_models
    from fastelm.cli.comparison_table import print_comparison, write_comparison
    from fastelm.tabular.writers import check_output_format

    options.check_outputs([*args.output, args.report], [args.data, args.target_file])
    for path in args.output:
        try:
            check_output_format(path)
        except ValueError as error:
            if path.suffix.lower() != ".tex":
                raise ValueError(f"{error}, or .tex for LaTeX") from None
    if args.report:  # report a missing library before the fits
        from fastelm.cli.report.compare import write_comparison_report
    dataset = options.read_dataset(args)
    models = _build_models(args, len(dataset.targets))
    named = [*(args.model or ()), args.reference]
    optional = [name for name in models if MODELS[name].is_switching and name not in named]
    comparison = compare_models(args, dataset, models, optional)
    if args.json:
        print_json(comparison)
    else:
        print_comparison(comparison)
    for path in args.output:
        write_comparison(path, comparison)
    if args.report:
        write_comparison_report(args.report, comparison)


def _build_models(args: argparse.Namespace, target_count: int) -> dict[str, Any]:
    parameters = options.get_estimator_parameters(args)
    if "checkpoint" in parameters:
        raise ValueError("--checkpoint resumes one search, and compare runs several")
    unavailable = {} if find_spec("xgboost") else {"xgboost": "is not installed"}
    if args.task == "classify" or target_count > 1:
        switching = [name for name, spec in MODELS.items() if spec.is_switching]
        unavailable |= dict.fromkeys(switching, "takes one numeric target")
    available = [name for name in MODELS if name not in unavailable]
    groups = {"all": available, "default": [name for name in available if name not in ON_REQUEST]}
    names = [name for entry in args.model or ["default"] for name in groups.get(entry, [entry])]
    names += [args.reference] if args.reference else []
    for name in names:
        if name in unavailable:
            raise ValueError(f"--model {name} {unavailable[name]}")
    models = {name: build_estimator(name, args.task, parameters) for name in names}
    reject_unused_parameters(parameters, models)
    return models
