"""Options that several commands share, and the reading of the files that they name."""

import argparse
import codecs
import math
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastelm.progress import log_duration

if TYPE_CHECKING:
    from fastelm.tabular.dataset import Dataset
    from fastelm.tabular.readers import TableReader
    from fastelm.tabular.split import Split

# Each flag sets the estimator parameter of the same name. Without it, the default applies.
PARAMETER_HELP = {
    "n_hidden": "hidden nodes, or candidates such as 20,50,100",
    "activation": "sigmoid, tanh, relu, sine or rbf, or candidates such as tanh,relu",
    "alpha": "ridge penalty, or auto",
    "forgetting": "elm: forgetting factor for each row, in (0, 1]",
    "class_weight": "balanced, to weight classes by inverse frequency",
    "search": "optimizer: pso, ga, de, gwo or random",
    "n_particles": "population size of the search",
    "n_iter": "iterations of the search",
    "inertia": "inertia weight: a constant, or first and last such as 0.9,0.4",
    "c1": "acceleration coefficient toward the personal best",
    "c2": "acceleration coefficient toward the global best",
    "v_max": "maximum velocity",
    "bounds": "range of the weights, written as --bounds=-1,1",
    "metric": "rmse or mae",
    "cv": "number of folds, or a validation fraction such as 0.2, of the training rows",
    "search_rows": "rows on which a particle is scored: auto, none (all) or a number",
    "precision": "precision of the search: auto, int8, int16, float32 or float64",
    "n_ensemble": "number of networks to average",
    "patience": "stop the search after this many iterations without improvement",
    "max_time": "time limit of the search, in seconds",
    "checkpoint": "file from which an interrupted search resumes",
    "kernel": "kernel-elm: rbf, polynomial or linear",
    "gamma": "kernel-elm: kernel coefficient, or auto",
    "degree": "kernel-elm: degree of the polynomial kernel",
    "n_models": "switching models: number of local models, or auto",
    "m": "switching models: fuzzifier, above 1",
    "robust": "switching models: noise, weights or none",
    "gate": "switching models: learned or centres",
    "n_init": "switching models: number of initializations",
    "tol": "switching models: relative tolerance of the objective",
    "max_iter": "switching models: maximum number of iterations",
    "n_layers": "chs-fcr: layers of the cascade",
    "n_components": "chs-fcr: principal components of each layer",
    "n_jobs": "threads (default: every core)",
}
BOOLEAN_PARAMETER_HELP = {
    "polish": "gradient polish after the search (default: on); --no-polish is as published",
    "linear_term": "fit a linear term under the network (default: only with the polish)",
}


def parse_parameter(text: str) -> Any:
    """Parse a number, a string, "none", or a comma-separated tuple of those."""
    if "," in text:
        return tuple(parse_parameter(part.strip()) for part in text.split(","))
    for parse in (int, float):
        with suppress(ValueError):
            return parse(text)
    return None if text.lower() == "none" else text


def build_integer_parser(minimum: int) -> Callable[[str], int]:
    def parse_integer(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"{text!r} is not an integer of at least {minimum}")
        return int(text)

    return parse_integer


def build_float_parser(is_valid: Callable[[float], bool], expected: str) -> Callable[[str], float]:
    def parse_float(text: str) -> float:
        with suppress(ValueError):
            if math.isfinite(value := float(text)) and is_valid(value):
                return value
        raise argparse.ArgumentTypeError(f"{text!r} is not {expected}")

    return parse_float


parse_fraction = build_float_parser(lambda x: 0 <= x < 1, "a fraction in [0, 1), such as 0.2")
parse_coverage = build_float_parser(lambda x: 0 < x < 1, "a coverage in (0, 1), such as 0.9")


def parse_separator(text: str) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(character) != 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not one character, tab or space")
    return character


def parse_encoding(text: str) -> str:
    try:
        "".encode(text)  # also rejects binary codecs, such as hex
        return codecs.lookup(text).name
    except LookupError as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a text encoding") from error


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    """Add DATA, and the options that override the detection of its format."""
    formats = "CSV, TSV, text, .gz, .xlsx, .parquet, .npy, .mat or .arff"
    parser.add_argument("data", type=Path, metavar="DATA", help=formats)
    add = parser.add_argument_group("reading the table (default: detected)").add_argument
    add("--sheet", help="name or number of the workbook's sheet")
    variable_help = "of a .mat file; repeatable, targets last; X' transposes"
    add("--variable", action="append", default=[], metavar="NAME", help=variable_help)
    add("--missing", action="append", default=[], metavar="TEXT", help="missing value; repeatable")
    add("--separator", type=parse_separator, metavar="CHAR", help="a character, tab or space")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", type=parse_encoding, help="such as utf-8, gbk, big5 or cp1251")
    add("--header", type=build_integer_parser(0), metavar="ROW", help="header row; 0 for none")


def add_split_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--split",
        choices=["auto", "random", "last"],
        help="the test rows; auto (default) takes the last rows if the rows are serially dependent",
    )


def add_experiment_options(parser: argparse.ArgumentParser) -> None:
    """Add the reading options, the column roles, the test size and the estimator parameters."""
    add_reading_options(parser)
    add_json_option(parser)
    add = parser.add_argument
    add("--task", choices=["regress", "classify"], default="regress", help="default: regress")
    add("--target-file", type=Path, metavar="FILE", help="the targets, if DATA doesn't hold them")
    add("--test-size", type=parse_fraction, metavar="FRACTION", default=0.2, help="default: 0.2")
    parse_seed = build_integer_parser(0)
    add("--seed", type=parse_seed, default=0, metavar="N", help="of split and fit (default: 0)")
    columns = parser.add_argument_group("columns, by name or by number from 1; each is repeatable")
    for flag, help_text in {
        "--target": "the column to predict (default: the last one)",
        "--drop": "exclude this column",
        "--categorical": "treat its values as categories",
        "--numeric": "use it as a numeric feature, even if it looks like an identifier",
    }.items():
        columns.add_argument(flag, action="append", default=[], metavar="COL", help=help_text)
    group = parser.add_argument_group("estimator parameters", argument_default=argparse.SUPPRESS)
    for name, help_text in BOOLEAN_PARAMETER_HELP.items():
        group.add_argument(format_flag(name), action=argparse.BooleanOptionalAction, help=help_text)
    for name, help_text in PARAMETER_HELP.items():
        parse = str if name == "checkpoint" else parse_parameter
        group.add_argument(format_flag(name), type=parse, metavar="VALUE", help=help_text)


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def get_estimator_parameters(args: argparse.Namespace) -> dict[str, Any]:
    """Return the estimator parameters that the command line sets."""
    names = PARAMETER_HELP | BOOLEAN_PARAMETER_HELP
    return {name: getattr(args, name) for name in names if name in args}


def read_table(
    path: Path,
    args: argparse.Namespace,
    missing: Iterable[str] = (),
    target_file: Path | None = None,
    **overrides: Any,
) -> TableReader:
    """Open `path` with the reading options, more `missing` tokens, and `ReadOptions` overrides."""
    from fastelm.tabular.readers import ReadOptions, open_table

    names = ("sheet", "separator", "decimal", "encoding", "header")
    options = ReadOptions(
        missing=tuple(dict.fromkeys([*missing, *args.missing])),
        variables=tuple(args.variable),
        **{name: getattr(args, name) for name in names} | overrides,
    )
    return open_table(path, options, target_file)


def read_dataset(args: argparse.Namespace) -> Dataset:
    """Open DATA, and assign each column its role."""
    from fastelm.tabular.dataset import ColumnOptions, assign_roles

    is_classification = args.task == "classify"
    roles = ColumnOptions(args.target, args.drop, args.categorical, args.numeric, is_classification)
    with log_duration("reading the table"):
        return assign_roles(read_table(args.data, args, target_file=args.target_file), roles)


def split_rows(
    dataset: Dataset,
    args: argparse.Namespace,
    seed: int,
    test_table: TableReader | None = None,
    ordinal: bool = False,
) -> Split:
    """Split and encode the rows as the options say."""
    from fastelm.tabular.split import split_dataset

    method: Any = args.split or "auto"
    with log_duration("splitting and encoding"):
        return split_dataset(dataset, method, args.test_size, seed, test_table, ordinal)


def check_outputs(outputs: Iterable[Path | str | None], inputs: Iterable[Path | None]) -> None:
    """Reject, before any work is done, an output that is not writable or is also an input."""
    input_paths = [path for path in inputs if path and path.exists()]
    resolved_outputs = set()
    for path in (Path(output) for output in outputs if output):
        if path.is_dir():
            raise ValueError(f"{path} is a directory; name a file to write")
        if path.exists() and not path.is_file():
            continue  # a FIFO or a device is written through
        if path.exists() and any(map(path.samefile, input_paths)):
            raise ValueError(f"{path} is an input, and won't be overwritten; choose another name")
        directory = path.resolve().parent
        if not directory.is_dir():
            raise ValueError(f"{path} can't be written: there is no directory {path.parent}")
        if not os.access(directory, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
            raise ValueError(f"{path} can't be written: it or its directory is read-only")
        if path.resolve() in resolved_outputs:
            raise ValueError(f"{path} is named for two outputs")
        resolved_outputs.add(path.resolve())
