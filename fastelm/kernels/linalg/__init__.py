"""The matrix-product microkernel, and the Cholesky, ridge and L-BFGS kernels built on it."""
