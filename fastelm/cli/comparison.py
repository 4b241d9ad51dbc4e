"""The experiment behind `compare`, summarized as the object that `--json` prints."""

import argparse
from collections.abc import Container
from functools import cache, partial
from typing import Any

import numpy as np

from fastelm.cli.estimators import MODELS
from fastelm.cli.options import split_rows
from fastelm.cli.significance import adjust_p_values, run_corrected_t_test
from fastelm.cli.summary import Summary, summarize_data
from fastelm.cli.trials import Trial, run_trials
from fastelm.tabular.dataset import Dataset
from fastelm.tabular.labeled_data import LabeledData


def compare_models(
    args: argparse.Namespace, dataset: Dataset, models: dict[str, Any], optional: Container[str]
) -> Summary:
    """Score `models` on `args.splits` splits, and test each against the reference model.

    With the last rows as the test set, runs differ only in their seeds, and a test on their
    scores would ignore the sampling of rows. So run i is paired on the i-th contiguous block of
    the test rows instead.
    """
    data_summary: Summary = {}
    test_train_ratios = np.empty(args.splits)

    def build_trial(index: int, is_ordinal: bool) -> Trial:
        split = split_rows(dataset, args, args.seed + index, ordinal=is_ordinal)
        train, test, paired = split.train, split.test, None
        min_test_rows = args.splits if split.method == "last" else 1
        if len(test) < min_test_rows:
            raise ValueError(
                f"--test-size {args.test_size:g} leaves {len(test)} test rows; "
                f"the comparison requires at least {min_test_rows}"
            )
        if not data_summary:
            data_summary.update(summarize_data(args, dataset, split))
        if args.task == "classify":
            train, test = _encode_labels(train, test)
        if split.method == "last":
            start, stop = (len(test) * bound // args.splits for bound in (index, index + 1))
            paired = test[start:stop]
        test_train_ratios[index] = len(paired or test) / len(train)
        categorical_features = split.encoding.categorical_indices if is_ordinal else None
        return Trial(args.seed + index, train, test, paired, categorical_features)

    def build_trials(index: int) -> dict[str, Trial]:
        get_trial = cache(partial(build_trial, index))
        return {name: get_trial(MODELS[name].is_ordinal) for name in models}

    results = run_trials(models, map(build_trials, range(args.splits)), optional)
    reference = args.reference or ("pso-elm" if "pso-elm" in results else next(iter(results)))
    score = "accuracy" if args.task == "classify" else "rmse"
    paired_scores = {
        name: np.array([scores[score] for scores in runs.paired_scores])
        for name, runs in results.items()
    }
    ratio, tests = float(np.mean(test_train_ratios)), {}
    for name in (name for name in results if name != reference):
        differences = paired_scores[name] - paired_scores[reference]
        statistic, p_value = run_corrected_t_test(differences, ratio)
        tests[name] = {"differences": differences, "t": statistic, "p_value": p_value}
    adjusted = adjust_p_values([test["p_value"] for test in tests.values()])
    for test, p_value in zip(tests.values(), adjusted, strict=True):
        test["holm_p_value"] = p_value
    return data_summary | {
        "seed": args.seed,
        "splits": args.splits,
        "metric": getattr(args, "metric", "rmse"),
        "models": {name: runs.summarize() for name, runs in results.items()},
        "significance": {
            "test": "corrected resampled t-test",
            "reference": reference,
            "score": score,
            "test_train_ratio": ratio,
            "models": tests,
        },
    }


def _encode_labels(train: LabeledData, test: LabeledData) -> tuple[LabeledData, LabeledData]:
    """Replace labels by 0, 1, 2..., as XGBoost requires; a class absent from `train` is -1."""
    classes, train_indices = np.unique(train.y, return_inverse=True)
    test_indices = np.where(np.isin(test.y, classes), classes.searchsorted(test.y), -1)
    return LabeledData(train.X, train_indices), LabeledData(test.X, test_indices)
