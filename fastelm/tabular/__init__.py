"""Reading, profiling, encoding, splitting and writing tables."""
