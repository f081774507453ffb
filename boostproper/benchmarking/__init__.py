"""Measures the training time of rules and tree strategies on a dataset."""
