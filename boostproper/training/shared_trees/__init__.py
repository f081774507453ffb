"""Shared trees: the booster grows one tree a round, along a direction over the classes, and we fill its leaves."""
