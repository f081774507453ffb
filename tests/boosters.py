"""Drivers that give both boosters one interface, so that each behavior is tested once."""

import json

import lightgbm as lgb
import numpy as np
import xgboost as xgb
from scipy.special import expit, softmax

import boostproper as bp
from tests.problems import get_class_params


class XGBoost:
    name = "xgboost"
    module = bp.xgboost
    native = xgb
    metric_parameter = "eval_metric"
    init_keyword = "xgb_model"
    base_margin_keyword = "base_margin"
    eval_exposure_keyword = "exposure_eval_set"
    no_split_params = {"min_child_weight": 1e30}  # noqa: RUF012
    default_params = {"nthread": 1, "max_depth": 3}  # noqa: RUF012

    def get_log_loss_name(self, classes=2):
        return "logloss" if classes == 2 else "mlogloss"

    def create_dataset(self, X, y=None, weight=None, base=None):
        return xgb.DMatrix(X, y, weight=weight, base_margin=base, enable_categorical=True, nthread=1)

    def get_native_params(self, params):
        objective = "multi:softprob" if "num_class" in params else "binary:logistic"
        return self.default_params | {"objective": objective} | params

    def call_train(
        self,
        function,
        params,
        dataset,
        rounds,
        valid=None,
        early_stopping_rounds=None,
        log=None,
        init=None,
        metric=None,
        **options,
    ):
        evals = [] if valid is None else [(valid, "valid")]
        return function(
            params,
            dataset,
            rounds,
            evals=evals,
            early_stopping_rounds=early_stopping_rounds,
            evals_result=log,
            xgb_model=init,
            custom_metric=metric,
            verbose_eval=False,
            **options,
        )

    def train(self, params, dataset, rounds=10, **options):
        return self.call_train(bp.xgboost.train, self.default_params | params, dataset, rounds, **options)

    def train_native(self, params, dataset, rounds=10, **options):
        return self.call_train(xgb.train, self.get_native_params(params), dataset, rounds, **options)

    def train_standalone(self, obj, params, dataset, rounds=10, **options):
        params = self.default_params | obj.params(dataset) | params
        return self.call_train(xgb.train, params, dataset, rounds, obj=obj, **options)

    def run_cv(self, function, params, dataset, rounds, folds, early_stopping_rounds=None, **options):
        table = function(params, dataset, rounds, folds=folds, early_stopping_rounds=early_stopping_rounds, **options)
        return {key[5:-5]: table[key].tolist() for key in table if key.startswith("test-") and key.endswith("-mean")}

    def predict(self, model, X, raw=False, base=None):
        return model.predict(self.create_dataset(X, base=base), output_margin=raw)

    def count_rounds(self, model):
        return model.num_boosted_rounds()

    def get_best_result(self, model):
        return model.best_iteration + 1, model.best_score

    def create_classifier(self, **params):
        return bp.ProperXGBClassifier(**{"n_estimators": 10, "max_depth": 3, "n_jobs": 1} | params)

    def create_regressor(self, **params):
        return bp.ProperXGBRegressor(n_jobs=1, **params)

    def get_bin_edges(self, model):
        return json.loads(model.attr("boostproper_bin_edges"))

    def create_native_classifier(self, **params):
        return xgb.XGBClassifier(**{"n_estimators": 10, "max_depth": 3, "n_jobs": 1} | params)

    def fit_with_early_stopping(self, estimator, X, y, X_valid, y_valid, weight=None, callbacks=(), metric=None):
        estimator.set_params(early_stopping_rounds=5, n_estimators=200, callbacks=list(callbacks), eval_metric=metric)
        estimator.fit(X, y, eval_set=[(X_valid, y_valid)], sample_weight_eval_set=[weight], verbose=False)
        return estimator.best_score, estimator.evals_result()["validation_0"]

    def fit(self, estimator, X, y, callbacks=(), metric=None, **options):
        """Return the metric history of each evaluation set, in order."""
        estimator.set_params(callbacks=list(callbacks), eval_metric=metric).fit(X, y, verbose=False, **options)
        return list(estimator.evals_result().values())

    def get_booster(self, estimator):
        return estimator.get_booster()

    def create_callback(self, function, before=False):
        """Return a callback that calls `function(model, round_index)` in each round."""
        method = "before_iteration" if before else "after_iteration"
        members = {method: lambda _, model, epoch, log: bool(function(model, epoch)) and False}
        return type("Callback", (xgb.callback.TrainingCallback,), members)()

    def load_model(self, path):
        return xgb.Booster(model_file=path)

    def create_metric(self, name, function, is_higher_better=False):
        return lambda p, dataset: (name, function(dataset.get_label(), p))

    def serialize_model(self, model):
        return bytes(model.save_raw("json"))

    def reload_model(self, model):
        return xgb.Booster(model_file=model.save_raw("ubj"))


class LightGBM:
    name = "lightgbm"
    module = bp.lightgbm
    native = lgb
    metric_parameter = "metric"
    init_keyword = "init_model"
    base_margin_keyword = "init_score"
    eval_exposure_keyword = "eval_exposure"
    no_split_params = {"min_gain_to_split": 1e30}  # noqa: RUF012
    default_params = {"num_threads": 1, "num_leaves": 8, "verbosity": -1, "learning_rate": 0.3}  # noqa: RUF012

    def get_log_loss_name(self, classes=2):
        return "binary_logloss" if classes == 2 else "multi_logloss"

    def create_dataset(self, X, y=None, weight=None, base=None):
        return lgb.Dataset(X, y, weight=weight, init_score=base, free_raw_data=False, params={"verbosity": -1})

    def get_native_params(self, params):
        return self.default_params | {"objective": "multiclass" if "num_class" in params else "binary"} | params

    def call_train(
        self,
        function,
        params,
        dataset,
        rounds,
        valid=None,
        early_stopping_rounds=None,
        log=None,
        init=None,
        metric=None,
        **options,
    ):
        callbacks = [*options.pop("callbacks", []), *self._create_stopping_callbacks(early_stopping_rounds)]
        callbacks += [] if log is None else [lgb.record_evaluation(log)]
        valid_sets = None if valid is None else [valid]
        return function(params, dataset, rounds, valid_sets, ["valid"], metric, init, callbacks=callbacks, **options)

    def _create_stopping_callbacks(self, early_stopping_rounds):
        return [lgb.early_stopping(early_stopping_rounds, verbose=False)] if early_stopping_rounds else []

    def train(self, params, dataset, rounds=10, **options):
        return self.call_train(bp.lightgbm.train, self.default_params | params, dataset, rounds, **options)

    def train_native(self, params, dataset, rounds=10, **options):
        return self.call_train(lgb.train, self.get_native_params(params), dataset, rounds, **options)

    def train_standalone(self, obj, params, dataset, rounds=10, **options):
        return self.call_train(lgb.train, self.default_params | params | {"objective": obj}, dataset, rounds, **options)

    def run_cv(self, function, params, dataset, rounds, folds, early_stopping_rounds=None, **options):
        callbacks = self._create_stopping_callbacks(early_stopping_rounds)
        table = function(params, dataset, rounds, folds=folds, callbacks=callbacks, **options)
        return {key[6:-5]: values for key, values in table.items() if key.endswith("-mean")}

    def predict(self, model, X, raw=False, base=None):
        if base is None:
            return model.predict(X, raw_score=raw, num_threads=1)
        margin = model.predict(X, raw_score=True, num_threads=1) + base
        return margin if raw else expit(margin) if margin.ndim == 1 else softmax(margin, axis=1)

    def count_rounds(self, model):
        return model.current_iteration()

    def get_best_result(self, model):
        return model.best_iteration, next(iter(model.best_score["valid"].values()))

    def create_classifier(self, **params):
        return bp.ProperLGBMClassifier(**{"n_estimators": 10, "num_leaves": 8, "n_jobs": 1, "verbosity": -1} | params)

    def create_regressor(self, **params):
        return bp.ProperLGBMRegressor(n_jobs=1, verbosity=-1, **params)

    def get_bin_edges(self, model):
        return model.params["label_gain"]

    def create_native_classifier(self, **params):
        return lgb.LGBMClassifier(**{"n_estimators": 10, "num_leaves": 8, "n_jobs": 1, "verbosity": -1} | params)

    def fit_with_early_stopping(self, estimator, X, y, X_valid, y_valid, weight=None, callbacks=(), metric=None):
        estimator.set_params(n_estimators=200).fit(
            X,
            y,
            eval_set=[(X_valid, y_valid)],
            eval_sample_weight=[weight],
            eval_metric=metric,
            callbacks=[*callbacks, *self._create_stopping_callbacks(5)],
        )
        return next(iter(estimator.best_score_["valid_0"].values())), estimator.evals_result_["valid_0"]

    def fit(self, estimator, X, y, callbacks=(), metric=None, **options):
        estimator.fit(X, y, callbacks=list(callbacks), eval_metric=metric, **options)
        return list(estimator.evals_result_.values())

    def get_booster(self, estimator):
        return estimator.booster_

    def create_callback(self, function, before=False):
        def callback(env):
            function(env.model, env.iteration - env.begin_iteration)

        callback.before_iteration = before
        return callback

    def load_model(self, path):
        return lgb.Booster(model_file=path)

    def create_metric(self, name, function, is_higher_better=False):
        return lambda p, dataset: (name, function(dataset.get_label(), p), is_higher_better)

    def serialize_model(self, model):
        return model.model_to_string(num_iteration=-1)

    def reload_model(self, model):
        return lgb.Booster(model_str=model.model_to_string())


def predict_with_standalone_objective(backend, rule, X, y, weight=None, rounds=10, params=None, X_test=None):
    """Train the standalone objective natively from the base rate, and predict `X_test` (by default, `X`)."""
    prior = np.bincount(y, weight)
    X_test = X if X_test is None else X_test
    start = np.log(prior[1] / prior[0]) if len(prior) == 2 else np.log(prior / prior.sum())
    base = None if backend.name == "xgboost" else np.broadcast_to(start, (len(y), *np.shape(start))).copy()
    params = get_class_params(len(prior)) | (params or {})
    dataset = backend.create_dataset(X, y, weight, base)
    model = backend.train_standalone(backend.module.objective(rule), params, dataset, rounds)
    return backend.predict(model, X_test, base=None if base is None else start)
