"""The `fastelm` command."""

import argparse
import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NoReturn

from fastelm import __version__
from fastelm.cli.commands import bench, compare, demo, export, fit, forecast, predict
from fastelm.cli.terminal import print_message, show_log_records

# A command is a module with `add_arguments(parser)` and `run_command(args)`; its docstring is
# the help text. It defers heavy imports, so that `--help` is fast and `demo` needs no extra.
COMMANDS = {
    "demo": demo,
    "fit": fit,
    "predict": predict,
    "forecast": forecast,
    "compare": compare,
    "export": export,
    "bench": bench,
}

CLI_EXTRA = {
    "chardet",
    "jinja2",
    "matplotlib",
    "pyarrow",
    "python_calamine",
    "xlsxwriter",
}


class Parser(argparse.ArgumentParser):
    """An argument parser whose errors take one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def build_parser() -> Parser:
    parser = Parser(prog="fastelm", description="Extreme learning machines, from a table.")
    parser.add_argument("--version", action="version", version=f"fastelm {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        subparser = subparsers.add_parser(
            name, help=command.__doc__, description=command.__doc__, allow_abbrev=False
        )
        subparser.add_argument(
            "-v", "--verbose", action="store_true", help="log stages and timings on stderr"
        )
        command.add_arguments(subparser)
        subparser.set_defaults(run_command=command.run_command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (by default, `sys.argv`), and return the exit code."""
    args = build_parser().parse_args(argv)
    args.owns_process = argv is None  # process-wide settings must not leak into a caller
    if args.owns_process:
        _reduce_garbage_collection()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a column name may not be encodable
    try:
        with warnings.catch_warnings(), show_log_records() if args.verbose else nullcontext():
            warnings.showwarning = lambda message, *_, **__: print_message(f"warning: {message}")
            exit_code = args.run_command(args) or 0
        sys.stdout.flush()
    except KeyboardInterrupt:
        print_message("interrupted")
        return 130
    except BrokenPipeError:  # as after `| head`; the flush at exit must not raise again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if os.environ.get("FASTELM_DEBUG"):
            raise
        print_message(_format_error(error))
        return 1
    return exit_code


def _reduce_garbage_collection() -> None:
    """Traversing the objects that imports create would take a fifth of a small job's time."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def _format_error(error: Exception) -> str:
    if isinstance(error, ImportError) and str(error.name).partition(".")[0] in CLI_EXTRA:
        return f'{error.name} is missing; install the cli extra: pip install "fastelm[cli]"'
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, ValueError | OSError):
        return str(error)
    return f"{type(error).__name__}: {error}"
