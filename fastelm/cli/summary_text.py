"""A summary as rows of text, which the terminal output and the report share."""

from fastelm.cli.estimators import MODELS
from fastelm.cli.scoring import SCORE_LABELS
from fastelm.cli.summary import Summary
from fastelm.cli.terminal import escape_control_characters, format_names, format_number, print_table

type Rows = list[list[str]]

TEST_SET_LABELS = {"random": "drawn at random", "last": "the last ones", "file": "from --test-file"}
CLASSIFIER_ERROR_LABELS = {"auto-elm": "log loss", "kernel-elm": "error rate"}
AUTO_SPLIT_REASONS = {
    "random": "auto chose random: no serial dependence was detected",
    "last": "auto chose last: consecutive rows are serially dependent, as in a time series",
}


def get_targets(summary: Summary) -> list[str]:
    return [summary["target"]] if isinstance(summary["target"], str) else summary["target"]


def format_data_facts(summary: Summary) -> Rows:
    """Return (label, text) rows that describe how the table was read and split."""
    rows, split_reason = f"{summary['train_rows']:,} to train", ""
    if summary["test_rows"]:
        rows += f", {summary['test_rows']:,} to test ({TEST_SET_LABELS[summary['test_set']]})"
        split_reason = AUTO_SPLIT_REASONS[summary["test_set"]] if summary["split"] == "auto" else ""
    if summary["rows_without_target"]:
        rows += f"; {summary['rows_without_target']:,} without a target excluded"
    categories = summary["categories"]
    features = [
        f"{name} ({len(categories[name])} categories)" if name in categories else name
        for name in summary["features"]
    ]
    excluded = [f"{name} ({reason})" for name, reason in summary["left_out"].items()]
    imputed = [f"{name} ({count:,})" for name, count in summary["filled"].items()]
    facts = [
        ["Table", f"{summary['file']}: {summary['format']}, {summary['rows']:,} rows"],
        ["Rows", rows],
        ["Split", split_reason],
        ["Target", format_names(get_targets(summary))],
        ["Classes", format_names([str(label) for label in summary["classes"] or ()])],
        [f"Features ({len(features):,})", format_names(features)],
        ["Excluded", format_names(excluded)],
        ["Imputed cells", format_names(imputed)],
        *(["Note", note] for note in summary["notes"]),
    ]
    return [fact for fact in facts if fact[1]]


def format_stages(errors: dict[str, float], search: str) -> str:
    """Format the validation error of each stage, from the simplest model to the final one."""
    search_name = "swarm" if search == "pso" else "search"
    has_linear_term = "linear" in errors and "polish" not in errors  # else the polish includes it
    labels = {
        "linear": "linear",
        "elm": "plain ELM",
        "swarm": f"{search_name} with linear term" if has_linear_term else f"{search_name} only",
        "polish": "with gradient polish",
    }
    return ", ".join(
        f"{labels[key]} {format_number(errors[key])}" for key in labels if key in errors
    )


def format_model_facts(summary: Summary) -> Rows:
    """Return (label, text) rows that describe the model, its stages and its diagnostics."""
    parameters = dict(summary["chosen"])
    shrinkage = parameters.pop("shrinkage", 1)
    selected = [f"{key} {_format_value(value)}" for key, value in parameters.items()]
    timing = f"seed {summary['seed']}, fitted in {summary['seconds']:.2f} s"
    facts = [["Model", ", ".join([summary["label"], *selected, timing])]]
    if summary["stages"]:
        stages = format_stages(summary["stages"], summary["search"])
        units = " (of the ±1 class targets)" if summary["classes"] else ""
        facts.append([f"Validation {summary['metric'].upper()}", stages + units])
    elif summary["validation_error"] is not None:
        metric = CLASSIFIER_ERROR_LABELS[summary["model"]] if summary["classes"] else "RMSE"
        facts.append([f"Validation {metric}", format_number(summary["validation_error"])])
    if shrinkage < 0.995:
        text = f"predictions weight the local models by {shrinkage:.0%}, one linear fit by the rest"
        facts.append(["Shrinkage", text])
    diagnostics = dict(summary["diagnostics"] or {})
    if (factor := diagnostics.pop("network_factor", None)) is not None:
        facts.append(["Linear term", _describe_network_factor(factor)])
    if "search_rows" in diagnostics:
        rows, precision, alpha = map(diagnostics.pop, ("search_rows", "precision", "search_alpha"))
        facts.append(["Search", f"{rows:,} rows, {precision}, alpha {_format_value(alpha)}"])
    if "saturated_before" in diagnostics:
        before, after = diagnostics.pop("saturated_before"), diagnostics.pop("saturated_after")
        facts.append(["Saturated nodes", f"{before:.0%} before the search, {after:.0%} after"])
    for key, value in diagnostics.items():
        facts.append([key.replace("_", " ").capitalize(), _format_value(value)])
    return facts


def format_score_tables(summary: Summary) -> dict[str, Rows]:
    """Return, for each target, a header and then a row for each model and subset of rows."""
    results = {summary["label"]: summary, MODELS["elm"].label: summary["plain_elm"]}
    keys = [key for key in SCORE_LABELS if key in summary["train"]]
    tables = {}
    for target in get_targets(summary):
        rows = [["", "", *(SCORE_LABELS[key] for key in keys)]]
        for subset in ("test", "train") if summary["test"] else ("train",):
            for label, result in results.items():
                scores = result[subset].get("by_target", {}).get(target, result[subset])
                rows.append([subset, label, *(format_number(scores[key]) for key in keys)])
        tables[target] = rows
    return tables


def format_coefficient_table(summary: Summary) -> Rows:
    """Return FCR's coefficients, with a column for each linear model; no rows for other models."""
    if not (models := summary["lines"]):
        return []
    terms, coefficients = ["intercept", *models["inputs"]], [models["intercept"], *models["coef"].T]
    header = ["", *(f"model {index + 1}" for index in range(len(models["intercept"])))]
    rows = zip(terms, coefficients, strict=True)
    return [header, *([term, *map(format_number, values)] for term, values in rows)]


def print_summary(summary: Summary) -> None:
    print_table(format_data_facts(summary) + format_model_facts(summary), text_column_count=2)
    if rows := format_coefficient_table(summary):
        print()
        print_table(rows)
    tables = format_score_tables(summary)
    for target, rows in tables.items():
        print(f"\n{escape_control_characters(target)}" if len(tables) > 1 else "")
        print_table(rows, text_column_count=2)


def _describe_network_factor(factor: float) -> str:
    if factor == 0:
        return "alone: on the validation rows, the network did not improve on it"
    return "plus the network" + (f", shrunk by a factor of {factor:.2f}" if factor < 0.995 else "")


def _format_value(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_format_value, dict.fromkeys(value)))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
