"""The docstring sections that several estimators share."""

from collections.abc import Callable

_SECTIONS = {
    "rule_parameter": """\
rule : str or Rule, default="log"
    The proper scoring rule to train on.""",
    "classifier_trees_parameter": """\
trees : {"per_class", "shared", "ordered"}, default="per_class"
    "shared" grows one tree per round for all classes, and "ordered" does so for ordered classes.""",
    "row_sampling_parameter": """\
row_sampling : {None, "importance"}, default=None
    With "importance", the splits are found on a sample of the rows, and the leaves are fitted to all of them. It has
    no effect on small training sets.""",
    "classifier_stop_on_parameter": """\
stop_on : str, Rule or callable, optional
    The metric that early stopping monitors. The default is log loss.""",
    "pos_label_parameter": """\
pos_label : label, optional
    Of two classes, the one that the rule, `scale_pos_weight` and the margins refer to.""",
    "regressor_parameters": """\
n_bins : int, default=64
    The maximum number of bins.
rule : str or Rule, default="log"
    The proper scoring rule to train on, or "crps".
trees : {"per_class", "shared", "ordered"}, default="ordered"
    "per_class" grows one tree per bin and round. The others grow one tree per round.
stop_on : str, Rule or callable, optional
    The metric that early stopping monitors: "crps" (the default), a rule, "rmse", "mse", "mae", or a function of
    y and the predicted mean.""",
    "validation_parameters": """\
calibrate : bool, default=False
    Whether to fit a temperature on validation rows and fold it into the model.
cv : int, splitter or iterable of splits, optional
    Trains one model per fold, and stops and calibrates them on the pooled validation rows. `calibrate` and requested
    early stopping use five folds if there is no evaluation set, `validation_fraction` or model to continue.
ensemble : bool or "auto", default="auto"
    True merges the folds' models. False trains one model on all rows, with the folds' round count and calibration.
    "auto" merges unless the folds are time-ordered or leave over 1% of the rows out of all training sets.
validation_fraction : float, optional
    The fraction of rows to hold out if there is no evaluation set. Mutually exclusive with `cv`.
progress : bool, optional
    Whether cross-fitting shows a progress bar. By default it does on a terminal and in a notebook.""",
    "parent_parameters": """\
**kwargs
    The parameters of the parent estimator.""",
    "label_attributes": """\
classes_ : ndarray of shape (n_classes,)
    The sorted labels, which is the column order of the estimator's inputs and outputs.
labels_ : ndarray of shape (n_classes,)
    The labels in the column order of the booster.""",
    "classifier_validation_attributes": """\
temperature_ : float or ndarray of shape (n_labels,)
    The divisor that calibration applied to the margins, or 1.
oof_proba_ : ndarray of shape (n_samples, n_classes)
    Out-of-fold probabilities, with NaN for rows that no fold held out. Set only by cross-fitting.""",
    "regressor_attributes": """\
bin_edges_ : ndarray of shape (n_fitted_bins + 1,)
    The edges of the bins, in increasing order.
temperature_ : float
    The divisor that calibration applied to the margins, or 1.
oof_distribution_ : Forecast
    The out-of-fold distribution of each training row. Set only by cross-fitting.""",
    "X_parameter": """\
X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
    The features.""",
    "y_parameter": """\
y : array-like of shape (n_samples,) or (n_samples, n_columns)
    For a classifier: labels, probabilities (of class 1, or one column per class), or one column of 0 and 1 per label
    of a multi-label target. For a regressor: one number per row.
sample_weight : array-like of shape (n_samples,), optional
    Non-negative row weights.""",
    "groups_parameter": """\
groups : array-like of shape (n_samples,), optional
    Rows of one group stay on the same side of a holdout split, and in the same fold.""",
    "fit_exposure_parameter": """\
exposure : array-like of shape (n_samples,), optional
    The positive duration or size over which each row's count `y` was observed.""",
    "predict_exposure_parameter": """\
exposure : float or array-like of shape (n_samples,), optional
    It is required if and only if `fit` had one, and must have the same unit.""",
    "truncate_parameter": """\
truncate : bool, default=False
    Whether a row whose `exposure` puts its mean outside the bins gets the nearest distribution, and not an error.""",
    "xgboost_fit_parameters": """\
base_margin : array-like of shape (n_samples,) or (n_samples, n_classes), optional
    Initial margins, with columns in the order of `classes_`. The regressor rejects them.
eval_set : list of (X, y), optional
    Evaluation sets. Copies of training rows in them neither stop training nor calibrate.
xgb_model : Booster, estimator or path, optional
    The model to continue.
verbose, sample_weight_eval_set, base_margin_eval_set, feature_weights
    As in `XGBModel.fit`.""",
    "lightgbm_fit_parameters": """\
init_score : array-like of shape (n_samples,) or (n_samples, n_classes), optional
    Initial margins, with columns in the order of `classes_`. The regressor rejects them.
eval_set : list of (X, y), optional
    Evaluation sets. Copies of training rows in them neither stop training nor calibrate.
eval_X, eval_y : array-like or tuple of array-like, optional
    An alternative to `eval_set`.
eval_metric : str, Rule, callable or list, optional
    Further metrics to log. Early stopping monitors only `stop_on`.
init_model : Booster, estimator or path, optional
    The model to continue.
eval_names, eval_sample_weight, eval_init_score, feature_name, categorical_feature, callbacks
    As in `LGBMModel.fit`.""",
    "lightgbm_predict_parameters": """\
raw_score : bool, default=False
    Whether to return margins instead.
start_iteration, num_iteration, pred_leaf, pred_contrib, validate_features, **kwargs
    As in `LGBMModel.predict`.""",
    "xgboost_predict_parameters": """\
validate_features, iteration_range
    As in `XGBModel.predict`.""",
    "base_margin_parameter": """\
base_margin : array-like of shape (n_samples,) or (n_samples, n_classes), optional
    Initial margins, with columns in the order of `classes_`.""",
    "dask_data_parameters": """\
X : Dask array or DataFrame of shape (n_samples, n_features)
    The features.
y : Dask array or Series of shape (n_samples,)
    The class labels.
sample_weight : Dask array or Series of shape (n_samples,), optional
    Non-negative row weights, with the partitions of `y`.""",
    "returns_self": """\
Returns
-------
self
    The fitted estimator.""",
    "returns_labels": """\
Returns
-------
ndarray of shape (n_samples,)
    The most probable label of each row. For a multi-label target, 0 or 1 in shape (n_samples, n_labels).""",
    "returns_probabilities": """\
Returns
-------
ndarray of shape (n_samples, n_classes)
    Probabilities in the order of `classes_`. For a multi-label target, one column per label.""",
    "returns_means": """\
Returns
-------
ndarray of shape (n_samples,)
    The mean of each row's distribution. Margins have shape (n_samples, n_fitted_bins).""",
    "returns_forecast": """\
Returns
-------
Forecast
    One distribution per row.""",
}


def expand_docstring[T: Callable[..., object]](documented: T) -> T:
    """Replace each `{section_name}` in the docstring of a class or function with that shared section."""
    if documented.__doc__:  # `python -OO` removes docstrings.
        documented.__doc__ = documented.__doc__.format_map(_SECTIONS)
    return documented
