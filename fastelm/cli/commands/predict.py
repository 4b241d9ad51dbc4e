"""Predict each row of a table with a saved model."""

import argparse
import sys
import warnings
from pathlib import Path

from fastelm.cli import options
from fastelm.cli.terminal import print_message
from fastelm.progress import log_duration


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a file from fastelm fit -o, or fastelm.save")
    options.add_reading_options(parser)
    formats = ".csv, .tsv, either with .gz, .parquet or .xlsx (default: CSV on stdout)"
    add("-o", "--output", type=Path, metavar="OUT", help=formats)
    add = parser.add_argument_group("additional output columns").add_argument
    add("--keep", action="append", default=[], metavar="COL", help="copy this column; repeatable")
    add(
        "--interval",
        type=options.parse_coverage,
        metavar="COVERAGE",
        help="lower and upper bounds with this coverage, such as 0.9",
    )
    add("--probabilities", action="store_true", help="classifiers: each class's probability")
    add("--per-model", action="store_true", help="switching models: each local model's prediction")
    add("--memberships", action="store_true", help="switching models: memberships of each row")
    add("--outlier-scores", action="store_true", help="switching models: outlier score of each row")
    add("--target", metavar="COL", help="actual values for the last two (default: as in the fit)")


def run_command(args: argparse.Namespace) -> None:
    if args.owns_process:
        _import_pyarrow_without_pandas()
    from fastelm.cli import prediction
    from fastelm.export.predictors import load_predictor
    from fastelm.tabular.writers import check_output_format, write_table

    options.check_outputs([args.output], [args.model, args.data])
    check_output_format(args.output)
    with log_duration("loading the model"):
        model = prediction.wrap_estimator(load_predictor(args.model))
    prediction.estimate_missing_bounds(model)
    prediction.check_requested_outputs(model.estimator, args)
    # The columns are matched by name before the estimator receives a plain array.
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    with log_duration("reading, predicting and writing"):
        missing, names = model.encoding.missing, model.encoding.names
        table = options.read_table(
            args.data, args, missing, keep_all_rows=True, expected_names=names
        )
        write_table(args.output, prediction.iterate_output_tables(model, table, args))
    for note in table.notes:
        print_message(note)


class _PandasImportBlocker:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def _import_pyarrow_without_pandas() -> None:
    """Make PyArrow treat pandas as not installed, for the rest of this process.

    Otherwise its first conversion imports pandas, which takes a third of a small job's time.
    """
    if "pandas" not in sys.modules:
        import pyarrow as pa

        sys.meta_path.insert(0, blocker := _PandasImportBlocker())
        try:
            pa.array([])
        finally:
            sys.meta_path.remove(blocker)
