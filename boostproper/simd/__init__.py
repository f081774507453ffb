"""Compiles NumPy formulas into vectorized loops. It does not depend on any rule or booster.

A formula called with `Lanes` instead of arrays emits SIMD instructions, which Numba compiles. See docs/internals.md.
"""
