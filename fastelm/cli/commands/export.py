"""Write a saved model's weights and formula as a workbook or a MATLAB file."""

import argparse
from pathlib import Path

from fastelm.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a file from fastelm fit -o, or fastelm.save")
    add("-o", "--output", type=Path, required=True, metavar="OUT", help=".xlsx or .mat")


def run_command(args: argparse.Namespace) -> None:
    from fastelm import export_weights, load

    options.check_outputs([args.output], [args.model])
    try:
        export_weights(load(args.model), args.output)
    except TypeError as error:  # here the model is input data
        raise ValueError(f"{args.model}: {error}") from error
