"""ELM training: ridge regression, online updates and the gradient polish."""
