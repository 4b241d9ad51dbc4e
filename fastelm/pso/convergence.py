"""The value of ``diagnostics_["convergence"]``, from the last stage that shaped the model."""

from collections.abc import Sequence

from fastelm.elm.polish import PolishResult

MIN_SWARM_DECREASE, MIN_POLISH_DECREASE = 0.005, 0.02  # relative


def classify_convergence(history: Sequence[float], min_decrease: float = MIN_SWARM_DECREASE) -> str:
    """Classify a curve of validation errors.

    It is "still falling" if it decreases in its last fifth, "stalled early" if it does not
    decrease after its first fifth, and otherwise "converged".
    """
    fifth = max(len(history) // 5, 1)
    early, late = history[min(fifth, len(history) - 1)], history[max(len(history) - 1 - fifth, 0)]
    if history[-1] < late * (1 - min_decrease):
        return "still falling"
    return "converged" if history[-1] < early * (1 - min_decrease) else "stalled early"


def classify_polish_convergence(result: PolishResult, is_interrupted: bool) -> str:
    """Return "still falling" if the polish ended before its error did, and else "converged"."""
    if result.is_converged or not (result.history or is_interrupted):
        return "converged"
    is_falling = (
        is_interrupted
        or classify_convergence(result.history, MIN_POLISH_DECREASE) == "still falling"
    )
    return "still falling" if is_falling else "converged"
