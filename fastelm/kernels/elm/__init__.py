"""ELM kernels: projection, Gram matrices, residuals, fitness and prediction."""
