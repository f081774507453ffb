"""User-defined subclasses of `Rule`, and gradient clipping for extreme margins."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import boostproper as bp
from tests.problems import get_class_params, make_classification_data


def compute_gradient(rule, margin):
    return bp.lightgbm.objective(rule, normalize=False)(np.arange(len(margin)) % 2, margin)[0]


def assert_kernels_match_formulas(rule, margin):
    y = np.arange(len(margin)) % 2
    assert_allclose(compute_gradient(rule, margin), rule.grad_hess(y, margin, "fisher")[0], rtol=1e-4, atol=1e-7)
    assert_allclose(bp.lightgbm.objective(rule).metric(y, margin)[1], rule.margin_loss(y, margin).mean(), rtol=1e-5)


@pytest.mark.parametrize("parent", [bp.Rule, bp.Log, bp.Exponential, bp.Power])
def test_kernels_reflect_modified_subclass(parent, rng):
    factor = [2.0]

    class MutableRule(parent):
        convex = False

        def partial_losses(self, p, q):
            return factor[0] * np.square(q), factor[0] * p**2

        def row_weight(self, p, q):
            return 2 * factor[0] * (p**-1 + q**-1) ** -1

        def row_weight_slope(self, p, q):
            return q - p

    rule = MutableRule(3) if parent is bp.Power else MutableRule()
    margin = rng.normal(size=50)
    assert_kernels_match_formulas(rule, margin)
    factor[0] = 5.0
    assert_kernels_match_formulas(rule, margin)
    MutableRule.row_weight = lambda self, p, q: 7 * p * q
    assert_kernels_match_formulas(rule, margin)


def test_parameterized_subclass_trains_same_model_as_parent(backend, rng):
    class Scaled(bp.Brier):
        def __init__(self, factor):
            self.factor = factor

        def class_derivatives(self, y, p, q):
            derivatives = super().class_derivatives(y, p, q)
            return derivatives._replace(
                gradient=self.factor * derivatives.gradient, fisher=self.factor * derivatives.fisher
            )

    for factor in (2, 3):
        assert_kernels_match_formulas(Scaled(factor), rng.normal(size=(50, 3)))
    X, y = make_classification_data(classes=3)
    scaled_model, brier_model = (
        backend.train({"num_class": 3}, backend.create_dataset(X, y), 3, rule=rule) for rule in (Scaled(4), "brier")
    )
    assert_allclose(backend.predict(scaled_model, X), backend.predict(brier_model, X), atol=1e-5)


def test_unsupported_operation_raises_type_error(backend):
    class Sine(bp.Rule):
        def row_weight(self, p, q):
            return np.sin(p) * p * q

    with pytest.raises(TypeError, match="uses sin cannot be compiled"):
        backend.train({}, backend.create_dataset(*make_classification_data()), rule=Sine())


@pytest.mark.parametrize(("classes", "rule"), [(2, "exponential"), (2, "beta(-0.7,-0.7)"), (3, "exponential")])
@pytest.mark.parametrize("weighted", [False, True])
def test_extreme_base_margins_do_not_prevent_convergence(backend, rng, classes, rule, weighted):
    (X, y), (X_test, y_test) = make_classification_data(2100, classes), make_classification_data(5000, classes, seed=1)
    weight = rng.random(len(y)) if weighted else None

    def compute_test_loss(distance):
        base_margin = np.zeros((len(y), classes))
        base_margin[np.arange(3), y[:3]] = -distance
        base_margin, zeros = (
            (base_margin[:, 1] - base_margin[:, 0], np.zeros(5000))
            if classes == 2
            else (base_margin, np.zeros((5000, 3)))
        )
        model = backend.train(
            get_class_params(classes) | {"learning_rate": 0.1},
            backend.create_dataset(X, y, weight, base_margin),
            40,
            rule=rule,
        )
        return bp.Brier().score(y_test, backend.predict(model, X_test, base=zeros))

    assert compute_test_loss(36) < 1.05 * compute_test_loss(0)


def test_unnormalized_objective_does_not_clip_gradients(backend):
    y, margin = np.arange(2100) % 2, np.full(2100, 36.0)
    actual = backend.module.objective("exponential", normalize=False)(y, margin)
    assert_allclose(actual, bp.Exponential().grad_hess(y, margin), rtol=1e-5)


@pytest.mark.parametrize("as_counts", [False, True])
def test_gradient_clipping_preserves_rare_event_probability(backend, as_counts):
    """One group has 1 event in 20,000 rows, and the other has 10,000 events in 20,000 rows."""
    X, y, counts = np.array([[0.0], [0], [1], [1]]), np.array([1, 0, 1, 0]), np.array([1, 19_999, 10_000, 10_000])
    dataset = (
        backend.create_dataset(X, y, counts)
        if as_counts
        else backend.create_dataset(X.repeat(counts, axis=0), y.repeat(counts))
    )
    params = {"min_data_in_leaf": 0, "min_data_in_bin": 1} if backend.name == "lightgbm" else {"min_child_weight": 0}
    margin = backend.predict(backend.train(params, dataset, 80, rule="exponential"), X[1:3], raw=True)
    assert_allclose(expit(margin), [1 / 20_000, 0.5], rtol=0.01)
