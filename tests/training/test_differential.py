"""On random scenarios, `rule="log"` matches native training and every logged score matches the saved model."""

import os

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose
from sklearn.metrics import accuracy_score

import boostproper as bp
from tests.problems import get_class_params, make_classification_data

SEEDS = range(int(os.environ.get("BOOSTPROPER_SEEDS", 40)))
ROUND_COUNT = 25
PARAMETERS = {
    "xgboost": {
        "learning_rate": [0.1, 0.7],
        "max_depth": [2, 4],
        "subsample": [0.8],
        "colsample_bytree": [0.7],
        "reg_lambda": [0.1, 5],
        "reg_alpha": [0.5],
        "gamma": [1],
        "max_delta_step": [0.5],
        "max_bin": [16],
        "grow_policy": ["lossguide"],
        "num_parallel_tree": [2],
        "base_score": [0.3],
        "max_cat_to_onehot": [1, 9],
    },
    "lightgbm": {
        "learning_rate": [0.1, 0.5],
        "num_leaves": [3, 12],
        "lambda_l1": [0.5],
        "lambda_l2": [5],
        "min_gain_to_split": [1],
        "max_delta_step": [0.5],
        "min_data_in_leaf": [40],
        "path_smooth": [2],
        "boost_from_average": [False],
        "cat_smooth": [1],
        "max_cat_to_onehot": [1, 9],
    },
}
# With these, a custom objective cannot reproduce native training: the booster treats it or samples for it differently.
NONREPRODUCIBLE_PARAMS = {
    "xgboost": [{"booster": "dart", "rate_drop": 0.2}, {"scale_pos_weight": 2}],
    "lightgbm": [
        {"boosting": "dart"},
        {"feature_fraction": 0.7},
        {"data_sample_strategy": "goss"},
        {"is_unbalance": True},
    ],
}


class RandomScenario:
    """Random parameters, data and training options. Each run builds new datasets and callbacks."""

    def __init__(self, backend, seed):
        self.backend = backend
        self.seed = seed
        self.rng = np.random.default_rng(seed)
        self.classes, has_categories, has_weights, has_base = self.choose_option([2, 2, 3]), *(self.rng.random(3) < 0.4)
        self.params = {
            name: self.choose_option(values)
            for name, values in PARAMETERS[backend.name].items()
            if self.draw_boolean(0.25)
        }
        self.params |= get_class_params(self.classes) | {"seed": seed}
        # A hessian sum of exactly the default 1 would make a split depend on rounding error.
        self.params |= {"min_child_weight": 0.93} if backend.name == "xgboost" else {}
        error_metrics = ["error", "merror"] if backend.name == "xgboost" else ["binary_error", "multi_error"]
        self.error_metric = error_metrics[self.classes > 2]
        self.metrics = self.choose_option([[], [self.error_metric]])
        self.is_continued, self.has_custom_metric, self.has_schedule = self.rng.random(3) < 0.3
        self.stopping = self.choose_option([None, "argument", "callback"])
        self.eval_names = self.choose_option([["a"], ["a", "b"], ["training", "a"]])
        has_base = has_base and not self.is_continued  # LightGBM overwrites init_score with init_model's scores.
        X, y = make_classification_data(900, self.classes, seed)
        X = pd.DataFrame(X).add_prefix("x").mask(self.rng.random(X.shape) < 0.03)
        if has_categories:
            X["x0"] = pd.cut(X["x0"], [-9, -1, -0.3, 0.3, 1, 9], labels=list("dbeac")).cat.as_unordered()
        # Rounding error breaks ties between splits that agree on the training rows but differ on new rows.
        # So the evaluation sets reuse the training features, with a third of their labels redrawn.
        self.arrays = {}
        for name, row_count in {"training": 900, "a": 700, "b": 500}.items():
            is_redrawn = self.rng.random(row_count) < (row_count < 900) / 3
            labels = np.where(is_redrawn, self.rng.permutation(y)[:row_count], y[:row_count])
            base = self.rng.normal(size=(row_count, self.classes)[: 1 + (self.classes > 2)]) / 3
            weight = self.rng.uniform(0.3, 2, row_count)
            self.arrays[name] = X[:row_count], labels, weight if has_weights else None, base if has_base else None

    def choose_option(self, options):
        return options[self.rng.integers(len(options))]

    def draw_boolean(self, p):
        return self.rng.random() < p

    def run_training(self, train, params, output_directory=None, **options):
        """Return the model and its log. A callback saves each round's model in `output_directory`, if it is given."""
        backend = self.backend
        log = {}
        init = None
        if self.is_continued:
            init = backend.train_native(self.params, backend.create_dataset(*self.arrays["training"]), 3)
        dataset = {name: backend.create_dataset(*self.arrays[name]) for name in ["training", *self.eval_names]}
        function = backend.create_metric("top", lambda y, p: p.max()) if self.has_custom_metric else None
        save = backend.create_callback(lambda model, index: model.save_model(output_directory / f"{index}.json"))
        callbacks = [save] if output_directory else []
        params = params | {backend.metric_parameter: [*self.metrics, backend.get_log_loss_name(self.classes)]}
        if backend.name == "xgboost":
            callbacks += [xgb.callback.LearningRateScheduler(lambda k: 0.6 * 0.97**k)] * int(self.has_schedule)
            # Native early stopping monitors the last metric, which in these cases is not log loss.
            stopping = self.stopping and ("callback" if self.has_custom_metric or self.is_continued else self.stopping)
            early_stopping = xgb.callback.EarlyStopping(rounds=3, metric_name=backend.get_log_loss_name(self.classes))
            callbacks += [early_stopping] * (stopping == "callback")
            options |= {"early_stopping_rounds": 3 if stopping == "argument" else None, "verbose_eval": False}
            options |= {"evals": [(dataset[name], name) for name in self.eval_names], "evals_result": log}
            options |= {"custom_metric": function, "xgb_model": init}
        else:
            params["metric"].reverse()
            params |= {"early_stopping_round": 3, "first_metric_only": True} if self.stopping == "argument" else {}
            callbacks += [lgb.reset_parameter(learning_rate=lambda k: 0.6 * 0.97**k)] * int(self.has_schedule)
            callbacks += [lgb.early_stopping(3, True, False)] * (self.stopping == "callback")
            callbacks += [lgb.record_evaluation(log)]
            options |= {"valid_sets": [dataset[name] for name in self.eval_names], "valid_names": self.eval_names}
            options |= {"feval": function, "init_model": init}
        return train(params, dataset["training"], ROUND_COUNT, callbacks=callbacks, **options), log

    def compute_scores(self, model, name, rule):
        X, y, weight, base = self.arrays[name]
        p = self.backend.predict(model, X, base=base)
        error_rate = 1 - accuracy_score(y, p.argmax(axis=1) if self.classes > 2 else p > 0.5, sample_weight=weight)
        log_loss = bp.Log().score(y, p, weight)
        log_loss_name = self.backend.get_log_loss_name(self.classes)
        scores = dict.fromkeys([log_loss_name, f"calibrated_{log_loss_name}"], log_loss)
        return scores | {rule: bp.rule(rule).score(y, p, weight), self.error_metric: error_rate, "top": p.max()}


@pytest.mark.parametrize("seed", SEEDS)
def test_log_rule_matches_native_training(backend, seed):
    scenario = RandomScenario(backend, seed)
    params = backend.get_native_params(scenario.params)
    actual, actual_log = scenario.run_training(backend.module.train, params)
    expected, expected_log = scenario.run_training(backend.native.train, params)
    assert list(actual_log) == list(expected_log)
    for name, log in expected_log.items():
        assert set(actual_log[name]) == set(log)
        for metric, values in log.items():
            assert_allclose(actual_log[name][metric], values, rtol=2e-5, atol=1e-6, err_msg=f"{name} {metric}")
    X = scenario.arrays["b"][0]
    options = {}
    if scenario.stopping:
        assert actual.best_iteration == expected.best_iteration
        options = {"iteration_range": (0, expected.best_iteration + 1)}
    p = expected.predict(backend.create_dataset(X), **options) if backend.name == "xgboost" else expected.predict(X)
    assert_allclose(backend.predict(backend.reload_model(actual), X), p, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*booster=dart", "ignore:.*no effect on a softmax")
@pytest.mark.parametrize("seed", SEEDS)
def test_logged_scores_match_the_saved_model(backend, seed, tmp_path):
    scenario = RandomScenario(backend, 1000 + seed)
    rule = scenario.choose_option(["log", "brier", "exponential", "spherical"])
    calibrate = scenario.draw_boolean(0.5)
    scenario.params |= scenario.choose_option([{}, {}, *NONREPRODUCIBLE_PARAMS[backend.name]])
    params = backend.default_params | scenario.params
    model, log = scenario.run_training(backend.module.train, params, tmp_path, rule=rule, calibrate=calibrate)
    round_count = len(log["a"][backend.get_log_loss_name(scenario.classes)])
    best_index = round_count - 1
    if scenario.stopping and scenario.params.get("boosting") != "dart":
        valid_names = [name for name in scenario.eval_names if name != "training"]
        losses = [log[name][backend.get_log_loss_name(scenario.classes)] for name in valid_names]
        best_indices = [int(np.argmin(series)) for series in losses]
        if backend.name == "xgboost":
            best_index = best_indices[-1]
        else:
            best_index = next((k for k in best_indices if k + 3 < round_count), best_indices[0])
    for index, saved in [
        (best_index, backend.reload_model(model)),
        *((k, backend.load_model(tmp_path / f"{k}.json")) for k in (0, round_count - 1)),
    ]:
        for name, series in log.items():
            expected = scenario.compute_scores(saved, name, rule)
            actual = {metric: values[index] for metric, values in series.items()}
            assert actual == pytest.approx({metric: expected[metric] for metric in actual}, rel=2e-5), (name, index)
