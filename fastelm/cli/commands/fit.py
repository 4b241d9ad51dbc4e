"""Fit a model to a table, and score it on held-out rows beside a plain ELM."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastelm.cli import options
from fastelm.cli.estimators import MODELS, build_estimator, reject_unused_parameters
from fastelm.cli.terminal import print_json, print_message, show_progress

if TYPE_CHECKING:
    from fastelm.tabular.dataset import Dataset
    from fastelm.tabular.split import Split

MODEL_NAMES = ("pso-elm", "auto-elm", "kernel-elm", "elm", "fcr", "chs-fcr")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", choices=MODEL_NAMES, default="pso-elm", help="default: pso-elm")
    add("-o", "--output", type=Path, metavar="MODEL", help="save the model")
    add("--report", type=Path, metavar="FILE.html", help="write a report with plots")
    test_set = parser.add_mutually_exclusive_group()
    options.add_split_option(test_set)
    test_set.add_argument(
        "--test-file", type=Path, metavar="FILE", help="test on this table; train on all of DATA"
    )
    add("--test-target-file", type=Path, metavar="FILE", help="the targets of --test-file")
    options.add_experiment_options(parser)


def run_command(args: argparse.Namespace) -> None:
    from fastelm import TableModel, save
    from fastelm.cli import summary as summaries
    from fastelm.cli.scoring import measure_fit
    from fastelm.cli.summary_text import print_summary

    outputs = [args.output, args.report, getattr(args, "checkpoint", None)]
    options.check_outputs(
        outputs, [args.data, args.target_file, args.test_file, args.test_target_file]
    )
    if args.report:  # report a missing library before the fit
        from fastelm.cli.report.fit import write_fit_report
    model, plain_elm = _build_models(args)
    is_switching, is_ordinal = MODELS[args.model].is_switching, MODELS[args.model].is_ordinal
    show_progress(f"reading {args.data}")
    dataset = options.read_dataset(args)
    if is_switching and len(dataset.targets) > 1:
        raise ValueError(f"--model {args.model} takes one target")
    split = _split_rows(dataset, args, is_ordinal)
    if is_ordinal:
        model.set_params(categorical_features=split.encoding.categorical_indices)

    show_progress(f"fitting on {len(split.train):,} rows")
    seconds = measure_fit(model, split.train)
    if args.output:
        save(TableModel(model, split.encoding), args.output)
        if args.model == "kernel-elm":
            print_message(f"{args.output} contains training rows: they are the kernel's centers")
    scores = plain_scores = summaries.summarize_scores(model, split, seconds, is_switching)
    if plain_elm is not model:
        plain_split = _split_rows(dataset, args, is_ordinal=False) if is_ordinal else split
        seconds = measure_fit(plain_elm, plain_split.train)
        plain_scores = summaries.summarize_scores(plain_elm, plain_split, seconds, is_switching)
    summary = {
        **summaries.summarize_data(args, dataset, split),
        **summaries.summarize_model(args.model, model, split.encoding),
        **scores,
        "plain_elm": plain_scores,
    }
    if args.json or args.report:
        summary["importances"] = summaries.compute_importances(model, split, args.seed)
    if args.json:
        print_json(summary)
    else:
        print_summary(summary)
    if args.report:
        show_progress(f"drawing {args.report}")
        write_fit_report(args.report, summary, model, split)


def _build_models(args: argparse.Namespace) -> tuple[Any, Any]:
    """Return the requested model and the plain ELM baseline, which may be the same object."""
    parameters = options.get_estimator_parameters(args) | {"random_state": args.seed}
    model = build_estimator(args.model, args.task, parameters)
    reject_unused_parameters(parameters, {args.model: model})
    if args.model == "elm" and not parameters.get("linear_term"):
        return model, model
    if args.model not in ("elm", "pso-elm"):  # n_hidden and alpha have other meanings there
        shared = parameters.keys() & {"class_weight", "n_jobs", "random_state"}
        parameters = {key: parameters[key] for key in shared}
    return model, build_estimator("elm", args.task, parameters | {"linear_term": False})


def _split_rows(dataset: Dataset, args: argparse.Namespace, is_ordinal: bool) -> Split:
    if args.test_file is None:
        if args.test_target_file:
            raise ValueError("--test-target-file needs --test-file")
        return options.split_rows(dataset, args, args.seed, ordinal=is_ordinal)
    if args.test_file.exists() and args.test_file.samefile(args.data):
        raise ValueError("--test-file is the training file, so its rows would not be a test")
    test_table = options.read_table(
        args.test_file,
        args,
        target_file=args.test_target_file,
        expected_names=list(dataset.features),
    )
    split = options.split_rows(dataset, args, args.seed, test_table, is_ordinal)
    for note in test_table.notes:
        dataset.table.add_note(f"{args.test_file}: {note}")
    return split
