"""The NumPy and R programs that fastelm is compared with."""
