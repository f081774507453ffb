"""What the documentation says about AdaBoost: the README's figure, and the link of scikit-learn's classifier."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from sklearn.ensemble import AdaBoostClassifier
from sklearn.tree import DecisionTreeClassifier

import boostproper as bp
from tests.integration.test_docs import ROOT, read_examples
from tests.problems import make_classification_data

NOTEBOOK_PATH = ROOT / "notebooks/2-adaboost.ipynb"
STALE_FIGURE_MESSAGE = f"docs/adaboost.png differs from the README's figure: execute {NOTEBOOK_PATH.name}"


def recover_margin(model, X):
    return model.decision_function(X) * model.estimator_weights_.sum() / 4


@pytest.mark.parametrize(
    ("depth", "learning_rate", "round_count"), [(1, 1, 40), (1, 0.1, 10), (3, 0.5, 25), (2, 1.5, 5)]
)
def test_sklearn_divides_the_exponential_margin_by_the_weight_sum(depth, learning_rate, round_count):
    X, y = make_classification_data(500)
    tree = DecisionTreeClassifier(max_depth=depth)
    model = AdaBoostClassifier(tree, n_estimators=round_count, learning_rate=learning_rate, random_state=0).fit(X, y)
    weights, errors = model.estimator_weights_, model.estimator_errors_
    margin = weights @ [tree.predict(X) - 0.5 for tree in model.estimators_]

    assert_allclose(weights, learning_rate * np.log((1 - errors) / errors))
    assert_allclose(recover_margin(model, X), margin, atol=1e-12)
    assert_allclose(model.predict_proba(X)[:, 1], bp.logit.inverse(4 * margin / weights.sum()))
    # The training loss is the product of the row weights' normalizers, which holds for no other scale of the margin.
    normalizers = (1 - errors) * np.exp(-weights / 2) + errors * np.exp(weights / 2)
    assert bp.Exponential().score(y, bp.half_logit.inverse(margin)) == pytest.approx(normalizers.prod())


def test_half_logit_recovers_the_event_rates_from_sklearn():
    event_counts = np.array([2, 30, 60, 95])
    X = np.repeat(np.arange(4), 100)[:, None]
    y = (np.arange(100) < event_counts[:, None]).ravel()
    model = AdaBoostClassifier(DecisionTreeClassifier(max_depth=2), n_estimators=100, random_state=0).fit(X, y)
    assert_allclose(bp.half_logit.inverse(recover_margin(model, X[::100])), event_counts / 100, atol=1e-3)
    assert np.abs(model.predict_proba(X) - 0.5).max() < 0.381


def read_figure_example():
    (example,) = [example for example in read_examples("README.md") if "plot_rounds" in example]
    return "".join(example.partition("plot_rounds()")[:2])


def test_notebook_draws_the_figure_with_the_readme_code():
    cells = json.loads(NOTEBOOK_PATH.read_text(encoding="utf-8"))["cells"]
    sources = ["".join(cell["source"]).replace(", progress=False", "") for cell in cells]
    assert read_figure_example() in sources
    assert 'figure.savefig("../docs/adaboost.png"' in sources[sources.index(read_figure_example()) + 1]


@pytest.fixture(scope="module")
def readme_variables():
    X, y = bp.datasets.load_flights()
    variables = {"bp": bp, "X": X, "y": y}
    exec(read_figure_example(), variables)
    return variables


@pytest.mark.integration
@pytest.mark.xdist_group("readme_figure")
def test_stored_figure_has_the_curves_of_the_readme_code(readme_variables):
    with Image.open(ROOT / "docs/adaboost.png") as image:
        stored_panels = json.loads(image.info["Curves"])
    # Rounding can change a split on another CPU. That moves the loss by under 1%, and the temperature by under 5%.
    for ax, stored_curves, tolerance in zip(readme_variables["figure"].axes, stored_panels, (0.01, 0.05), strict=True):
        for line, stored in zip(ax.lines, stored_curves, strict=True):
            actual = np.asarray(line.get_ydata())
            assert len(actual) == pytest.approx(len(stored), rel=0.25), STALE_FIGURE_MESSAGE
            assert_allclose(actual[: len(stored)], stored[: len(actual)], tolerance, err_msg=STALE_FIGURE_MESSAGE)


@pytest.mark.integration
@pytest.mark.xdist_group("readme_figure")
def test_figure_shows_what_the_readme_says(readme_variables):
    loss, temperature = (
        dict(
            zip(
                readme_variables["result"].table.index,
                (np.asarray(line.get_ydata()) for line in ax.lines),
                strict=False,
            )
        )
        for ax in readme_variables["figure"].axes
    )
    for name in ("built-in", "exponential"):
        assert temperature[name][6] < 1 < temperature[name][12]
    assert np.all(temperature["exponential"][20:30] > temperature["built-in"][20:30])
    assert loss["exponential"][29] > loss["built-in"][29] + 0.003
    assert loss["exponential + calibration"].min() == pytest.approx(loss["built-in + calibration"].min(), abs=0.002)
