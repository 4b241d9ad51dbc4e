"""Repeated fits of several models on the same splits."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone

from fastelm.cli.estimators import get_model_label
from fastelm.cli.scoring import Scores, average_scores, compute_scores, measure_fit
from fastelm.cli.terminal import print_message, show_progress
from fastelm.tabular.labeled_data import LabeledData


@dataclass(frozen=True)
class Trial:
    """A seed and its split. `paired` is the part of `test` that the significance test uses."""

    seed: int
    train: LabeledData
    test: LabeledData
    paired: LabeledData | None = None  # None means all of `test`
    categorical_features: list[int] | None = None  # set for an ordinal encoding


@dataclass
class ModelRuns:
    """The results of one model, with one list entry for each trial."""

    label: str = ""
    scores: list[Scores] = field(default_factory=list)
    paired_scores: list[Scores] = field(default_factory=list)
    details: list[dict[str, Any]] = field(default_factory=list)

    def summarize(self) -> dict[str, Any]:
        """Return the means, the standard deviations, the median fit time, and each run."""
        stds = {
            f"{key}_std": np.std([scores[key] for scores in self.scores], ddof=1)
            for key in self.scores[0]
        }
        return {
            "label": self.label,
            **average_scores(self.scores),
            **stds,
            "seconds": np.median([run["seconds"] for run in self.details]),  # omits compilation
            "runs": [scores | run for scores, run in zip(self.scores, self.details, strict=True)],
        }


def run_trials(
    models: dict[str, Any], trials: Iterable[dict[str, Trial]], optional: Container[str] = ()
) -> dict[str, ModelRuns]:
    """Fit and score a clone of each model in each trial, which maps its name to its rows.

    A model named in `optional` that rejects the rows is excluded, with a message.
    """
    results = {name: ModelRuns() for name in models}
    for index, trial_by_model in enumerate(trials):
        show_progress(f"split {index + 1}")
        for name, runs in list(results.items()):
            model, trial = clone(models[name]), trial_by_model[name]
            if trial.categorical_features:
                model.set_params(categorical_features=trial.categorical_features)
            if "random_state" in model.get_params():
                model.set_params(random_state=trial.seed)
            try:
                details = {"seed": trial.seed, "seconds": measure_fit(model, trial.train)}
            except ValueError as error:
                if name not in optional:
                    raise
                print_message(f"{name} is excluded: {error}")
                del results[name]
                continue
            if hasattr(model, "polish_history_"):
                details |= {
                    "stages": model.scores_,
                    "history": model.history_,
                    "polish_history": model.polish_history_,
                }
            scores = average_scores(compute_scores(model, trial.test))
            runs.label = get_model_label(name, model)
            runs.details.append(details)
            runs.scores.append(scores)
            runs.paired_scores.append(
                average_scores(compute_scores(model, trial.paired)) if trial.paired else scores
            )
    return results
