"""AutoELM: an ensemble of networks whose input weights are piecewise-linear functions."""
