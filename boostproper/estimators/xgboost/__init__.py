"""The estimators that extend XGBoost's."""
