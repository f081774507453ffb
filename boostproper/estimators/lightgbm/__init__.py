"""The estimators that extend LightGBM's."""
