"""Proper scoring rules and link functions, independent of any booster."""
