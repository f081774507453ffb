"""The parameters of each type of native model with constant leaves."""

from tests.boosters import LightGBM, XGBoost

NATIVE_MODELS = [
    (XGBoost(), {}),
    (XGBoost(), {"booster": "dart", "rate_drop": 0.3}),
    (XGBoost(), {"num_parallel_tree": 3, "subsample": 0.7}),
    (XGBoost(), {"multi_strategy": "multi_output_tree"}),
    (XGBoost(), {"tree_method": "exact", "gamma": 5}),
    (LightGBM(), {}),
    (LightGBM(), {"boosting": "dart"}),
    (LightGBM(), {"sigmoid": 2}),
    (LightGBM(), {"boosting": "rf", "bagging_fraction": 0.7, "bagging_freq": 1}),
]
