"""A model's weights and formula as a workbook or a MATLAB file."""

import os
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy.io import savemat
from sklearn.utils.validation import check_is_fitted

from fastelm.export.formula import Formula
from fastelm.export.model_formulas import build_formula
from fastelm.files import open_atomic_writer
from fastelm.tabular.table_model import TableModel

type Labels = dict[str, list[str]]

CLASS_RULE = "The class has the highest score; a single score above 0 selects the second class."


def export_weights(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model's scaling and weights, with the formula that reproduces its predictions.

    Parameters
    ----------
    model : estimator or TableModel
        A fitted ELM, PSO-ELM, kernel ELM, FCR or CHS-FCR model. For a `TableModel`, the formula's
        inputs are those that ``model.transform`` returns.
    path : str or path-like
        A ``.mat`` file, whose ``formula`` is MATLAB code; or an ``.xlsx`` workbook, whose first
        sheet predicts one row. A workbook needs the cli extra.

    Examples
    --------
    >>> from scipy.io import loadmat
    >>> from fastelm import ELMRegressor, export_weights
    >>> model = ELMRegressor(activation="tanh").fit([[0.0], [1.0], [2.0]], [0.0, 1.0, 4.0])
    >>> export_weights(model, "weights.mat")
    >>> print(loadmat("weights.mat")["formula"][0])
    scaled = (inputs - feature_mean) ./ feature_scale;
    pre_activation = scaled * input_weights + biases;
    hidden = tanh(pre_activation);
    prediction = hidden * output_weights + scaled * linear_weights + intercept;
    <BLANKLINE>
    """
    write = {".mat": _write_mat, ".xlsx": _write_workbook}.get(Path(path).suffix.lower())
    if write is None:
        raise ValueError(f"{path}: the formats for weights are .mat and .xlsx")
    estimator = model.estimator if isinstance(model, TableModel) else model
    check_is_fitted(estimator)
    formula = build_formula(estimator)
    labels = {"input_names": _get_input_names(model)}
    if hasattr(estimator, "classes_"):
        labels["classes"] = [str(label) for label in estimator.classes_]
    with open_atomic_writer(path) as file:
        write(file, formula, labels)


def _get_input_names(model: Any) -> list[str]:
    if not isinstance(model, TableModel):
        numbered = (f"x{index + 1}" for index in range(model.n_features_in_))
        return [str(name) for name in getattr(model, "feature_names_in_", numbered)]
    return [
        name
        for feature in model.encoding.features
        for name in [f"{feature.name} = {label}" for label in feature.categories or []]
        or [feature.name]
    ]


def _write_mat(file: IO[bytes], formula: Formula, labels: Labels) -> None:
    cells = {name: np.array(texts, object) for name, texts in labels.items()}
    code = formula.format_matlab() + (f"% {CLASS_RULE}\n" if "classes" in labels else "")
    savemat(file, formula.arrays | cells | {"formula": code})


def _write_workbook(file: IO[bytes], formula: Formula, labels: Labels) -> None:
    """Write a sheet with one array formula for each step, and a sheet for each array."""
    import xlsxwriter
    from xlsxwriter.utility import xl_range_abs

    from fastelm.tabular.writers import MAX_SHEET_COLUMNS

    if max(max(array.shape) for array in formula.arrays.values()) > MAX_SHEET_COLUMNS - 2:
        raise ValueError(f"A sheet holds at most {MAX_SHEET_COLUMNS:,} columns; write a .mat file")
    options = {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}
    with xlsxwriter.Workbook(file, options) as workbook:
        sheet = workbook.add_worksheet("predict")
        sheet.add_write_handler(str, type(sheet).write_string)
        sheet.set_column(0, 0, 16)
        sheet.set_column(1, 1, 70)
        sheet.write_row(0, 0, ["input_names", "", *labels["input_names"]])
        rows = {"inputs": formula.inputs} | formula.steps
        for row, (name, step) in enumerate(rows.items(), 1):
            cells, values = (row, 2, row, 1 + step.value.size), step.value[0].tolist()
            workbook.define_name(name, f"=predict!{xl_range_abs(*cells)}")
            if name == "inputs":
                sheet.write_row(row, 0, [name, "enter one row here", *values])
                continue
            sheet.write_row(row, 0, [name, step.matlab])
            sheet.write_array_formula(*cells, f"{{={step.spreadsheet}}}", None, values[0])
            sheet.write_row(row, 3, values[1:])  # the stored results of the array formula
        if "classes" in labels:
            sheet.write_row(len(rows) + 1, 0, ["classes", CLASS_RULE, *labels["classes"]])
        for name, array in formula.arrays.items():
            sheet = workbook.add_worksheet(name)
            cells = (0, 0, array.shape[0] - 1, array.shape[1] - 1)
            workbook.define_name(name, f"={name}!{xl_range_abs(*cells)}")
            for row, values in enumerate(array.tolist()):
                sheet.write_row(row, 0, values)
