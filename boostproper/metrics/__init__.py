"""Losses on a dataset, and the metrics that a training session logs."""
