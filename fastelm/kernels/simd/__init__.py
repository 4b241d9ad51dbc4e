"""The compilation target, and explicit SIMD code generation."""
