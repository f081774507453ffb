"""Distributional forecasts of numeric targets, represented as probabilities over ordered bins."""
