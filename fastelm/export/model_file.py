"""Saving and loading a fitted model. docs/model-format.md describes the file."""

import os
from collections.abc import Callable
from dataclasses import asdict
from numbers import Real
from typing import Any
from zipfile import BadZipFile

import numpy as np

import fastelm
from fastelm.export.archive import Archive, write_archive
from fastelm.export.consistency import check_consistent
from fastelm.files import open_atomic_writer
from fastelm.models.migration import FORMAT_VERSION, migrate_attributes
from fastelm.tabular.encoding import Encoding, Feature
from fastelm.tabular.table_model import TableModel

FORMAT = "fastelm model"
ESTIMATORS = (
    "ELMRegressor",
    "PSOELMRegressor",
    "ELMClassifier",
    "PSOELMClassifier",
    "FCRegressor",
    "CascadedHiddenSpace",
    "CHSFCRegressor",
    "KernelELMRegressor",
    "KernelELMClassifier",
    "Forecaster",
    "AutoELMRegressor",
    "AutoELMClassifier",
)


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a file, atomically.

    Parameters
    ----------
    model : estimator or TableModel
        A fitted fastelm estimator, or a model that `load` returned.
    path : str or path-like
        The file to create or replace. On an error, an existing file is unchanged.

    Examples
    --------
    >>> from fastelm import ELMRegressor, load, save
    >>> model = ELMRegressor(n_hidden=4).fit([[0.0], [1.0], [2.0]], [0.0, 1.0, 4.0])
    >>> save(model, "model.fastelm")
    >>> load("model.fastelm")
    ELMRegressor(n_hidden=4)
    """
    is_table = isinstance(model, TableModel)
    document = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "written_by": f"fastelm {fastelm.__version__}",
        "model": _describe_estimator(model.estimator if is_table else model),
        "encoding": asdict(model.encoding) if is_table else None,
    }
    with open_atomic_writer(path) as file:
        write_archive(file, document)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model file of this or any earlier release. No code in the file is executed.

    Parameters
    ----------
    path : str or path-like
        A file written by `save` or by the command line.

    Returns
    -------
    estimator or TableModel
        The fitted estimator; a `TableModel` for a file from ``fastelm fit``.

    Raises
    ------
    ValueError
        If the file is truncated, damaged, of another format, or of a newer format version.

    Examples
    --------
    >>> from fastelm import ELMRegressor, load, save
    >>> save(ELMRegressor().fit([[0.0], [1.0], [2.0]], [0.0, 1.0, 4.0]), "model.fastelm")
    >>> load("model.fastelm").predict([[0.5], [1.5]]).shape
    (2,)
    """
    return read_model_file(path, restore_estimator)


def read_model_file(path: str | os.PathLike[str], restore: Callable[..., Any]) -> Any:
    """Read a model file. `restore` builds the model, in the manner of `restore_estimator`."""
    with open(path, "rb") as file:
        try:
            archive = Archive(file)
            version = archive.document["version"]
            if archive.document["format"] != FORMAT or type(version) is not int or version < 1:
                raise ValueError("it is of another format")
        except Exception as error:  # zipfile and json have many ways to fail on foreign bytes
            cause = "it is truncated, or not a ZIP file" if isinstance(error, BadZipFile) else error
            raise ValueError(f"{path} is not a fastelm model file: {cause}") from error
        if version > FORMAT_VERSION:
            raise ValueError(
                f"{path} has the newer format version {version}, and fastelm "
                f"{fastelm.__version__} reads up to {FORMAT_VERSION}: upgrade fastelm"
            )
        try:
            document = archive.unpack(archive.document)
            model = restore(version, **document["model"])
            return (
                _restore_table_model(model, **document["encoding"])
                if document["encoding"]
                else model
            )
        except Exception as error:
            raise ValueError(f"{path} is a damaged or inconsistent model file: {error}") from error


def _describe_estimator(model: Any) -> dict[str, Any]:
    from sklearn.utils.validation import check_is_fitted

    description = _describe_parameters(model)
    check_is_fitted(model)
    check_consistent(model, description["estimator"])  # never write what can't be loaded
    state = {key: value for key, value in vars(model).items() if _is_fitted_state(key)}
    if "estimators_" in state:
        state["estimators_"] = [_describe_estimator(member) for member in state["estimators_"]]
    return description | {"state": state}


def _describe_parameters(model: Any) -> dict[str, Any]:
    name = type(model).__name__
    if name not in ESTIMATORS or type(model) is not getattr(fastelm, name):
        raise TypeError(f"save takes one of fastelm's own estimators, not a {name}")
    items = model.get_params(deep=False).items()
    return {"estimator": name, "parameters": {k: _convert_parameter(k, v) for k, v in items}}


def _convert_parameter(name: str, value: Any) -> Any:
    """Convert a parameter to plain data. Callables and process-local state are not stored."""
    is_generator = isinstance(value, np.random.RandomState | np.random.Generator)
    if name in ("callback", "checkpoint") or is_generator:
        return None
    if name == "estimator" and value is not None:
        return _describe_parameters(value)
    if name == "cv" and not isinstance(value, Real | str | None):
        # Not the default: a refit must fail, rather than ignore groups or shuffle a time series.
        return f"a {type(value).__name__}, which was not saved"
    return list(value) if isinstance(value, range) else value


def _is_fitted_state(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _construct_estimator(estimator: str, parameters: dict[str, Any]) -> Any:
    if estimator not in ESTIMATORS:
        raise ValueError(f"there is no estimator {estimator!r}")
    if parameters.get("estimator") is not None:
        parameters["estimator"] = _construct_estimator(**parameters["estimator"])
    return getattr(fastelm, estimator)(**parameters)


def restore_estimator(
    version: int, estimator: str, parameters: dict[str, Any], state: dict[str, Any]
) -> Any:
    if "estimators_" in state:
        state["estimators_"] = [restore_estimator(version, **item) for item in state["estimators_"]]
    model = _construct_estimator(estimator, parameters)
    vars(model).update(restore_state(version, state))
    check_consistent(model, estimator)
    return model


def restore_state(version: int, state: dict[str, Any]) -> dict[str, Any]:
    """Return a file's fitted attributes in the current format."""
    if not all(map(_is_fitted_state, state)):
        raise ValueError("its state holds more than fitted attributes")
    return migrate_attributes(state, version)


def _restore_table_model(model: Any, features: list[dict[str, Any]], **fields: Any) -> TableModel:
    encoding = Encoding([Feature(**feature) for feature in features], **fields)
    if encoding.width != model.n_features_in_:
        raise ValueError(f"its columns give {encoding.width} inputs, not {model.n_features_in_}")
    return TableModel(model, encoding)
