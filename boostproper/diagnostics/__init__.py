"""Calibration diagnostics, independent of any booster."""
