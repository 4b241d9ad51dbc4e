"""The table of a comparison: for a terminal, for a spreadsheet, and in LaTeX."""

import math
import re
import tempfile
import textwrap
from pathlib import Path

import pyarrow as pa

from fastelm.cli.scoring import SCORE_LABELS
from fastelm.cli.summary import Summary
from fastelm.cli.summary_text import format_data_facts, get_targets
from fastelm.cli.terminal import format_names, format_number, print_table
from fastelm.files import open_atomic_writer
from fastelm.tabular.writers import write_table

TABULATED_SCORES = ("rmse", "mae", "r2", "accuracy", "balanced_accuracy", "f1", "log_loss")
LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {character: "{" + character + "}" for character in "[]"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "²": r"\textsuperscript{2}",
    }
)


def get_score_keys(comparison: Summary) -> list[str]:
    return [key for key in TABULATED_SCORES if key in next(iter(comparison["models"].values()))]


def format_comparison_rows(comparison: Summary) -> list[list[str]]:
    """Return a header, then a row for each model."""
    keys, tests = get_score_keys(comparison), comparison["significance"]["models"]
    p_columns = {"p_value": "p", "holm_p_value": "Holm p"} if tests else {}
    rows = [["", *(SCORE_LABELS[key] for key in keys), *p_columns.values(), "fit seconds"]]
    for name, result in comparison["models"].items():
        scores = [_format_mean_and_std(result[key], result[f"{key}_std"]) for key in keys]
        p_values = [_format_p_value(tests[name][key]) if name in tests else "" for key in p_columns]
        rows.append([result["label"], *scores, *p_values, f"{result['seconds']:.3f}"])
    return rows


def format_caption(comparison: Summary) -> str:
    """Describe the table and the significance test."""
    count, significance = comparison["splits"], comparison["significance"]
    is_last = comparison["test_set"] == "last"
    runs = f"{count} seeds, on the last rows" if is_last else f"{count} random splits"
    caption = f"Test scores: mean ± standard deviation over {runs}."
    if significance["models"]:
        reference = comparison["models"][significance["reference"]]["label"]
        pairing = f", paired on {count} contiguous blocks of the test rows" if is_last else ""
        caption += (
            f" p: two-sided {significance['test']} of {SCORE_LABELS[significance['score']]} "
            f"against {reference}{pairing}. Holm p: adjusted for multiple comparisons."
        )
    return caption


def print_comparison(comparison: Summary) -> None:
    print_table(format_data_facts(comparison), text_column_count=2)
    print()
    print_table(format_comparison_rows(comparison))
    print(f"\n{textwrap.fill(format_caption(comparison), 100)}")


def build_arrow_table(comparison: Summary) -> pa.Table:
    """Return the table at full precision, with a column for each number."""
    tests, records = comparison["significance"]["models"], []
    keys = [key + suffix for key in get_score_keys(comparison) for suffix in ("", "_std")]
    for name, result in comparison["models"].items():
        numbers = {key: result[key] for key in (*keys, "seconds")}
        numbers |= {
            key: tests.get(name, {}).get(key, math.nan) for key in ("p_value", "holm_p_value")
        }
        records.append(
            {"target": ", ".join(get_targets(comparison)), "model": name, "label": result["label"]}
            | {key: value if math.isfinite(value) else None for key, value in numbers.items()}
        )
    return pa.Table.from_pylist(records)


def format_csv(comparison: Summary) -> str:
    """Return the text that `write_comparison` writes to a CSV file."""
    with tempfile.TemporaryDirectory() as directory:
        write_comparison(path := Path(directory, "table.csv"), comparison)
        return path.read_text("utf-8-sig")


def format_latex(comparison: Summary) -> str:
    """Return a `table` environment that requires no package."""
    header, *rows = format_comparison_rows(comparison)
    caption = f"Target: {format_names(get_targets(comparison))}. {format_caption(comparison)}"
    header_line, *lines = (" & ".join(map(escape_latex, row)) + r" \\" for row in [header, *rows])
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering\footnotesize",
            rf"\caption{{{escape_latex(caption)}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
            r"\hline",
            header_line,
            r"\hline",
            *lines,
            r"\hline",
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    )


def escape_latex(text: str) -> str:
    """Return LaTeX source that typesets `text` literally, on one line."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return re.sub(r"-(?=-)", "-{}", text.translate(LATEX_ESCAPES))  # "--" is a ligature


def write_comparison(path: Path, comparison: Summary) -> None:
    """Write the table in the format that the extension of `path` names."""
    if path.suffix.lower() == ".tex":
        with open_atomic_writer(path) as file:
            file.write(format_latex(comparison).encode())
    else:
        write_table(path, iter([build_arrow_table(comparison)]))


def _format_mean_and_std(mean: float, std: float) -> str:
    if not math.isfinite(mean):
        return "-"
    is_noise = std < 1e-12 * abs(mean)  # identical runs, up to the rounding of their mean
    return f"{format_number(mean)} ± {'0' if is_noise else format_number(std, digit_count=2)}"


def _format_p_value(p_value: float) -> str:
    return "-" if math.isnan(p_value) else "<0.001" if p_value < 0.001 else f"{p_value:.3f}"
