"""Compares scoring rules by cross-validation, and tests whether their differences are significant."""
