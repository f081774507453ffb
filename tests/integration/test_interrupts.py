"""KeyboardInterrupt and SIGINT during training."""

import os
import signal
import subprocess
import sys

import pytest
import xgboost as xgb
from numpy.testing import assert_array_equal

import boostproper as bp
from tests.problems import make_classification_data


def raise_keyboard_interrupt():
    raise KeyboardInterrupt


def test_interrupted_fit_leaves_the_estimator_unchanged(backend):
    X, y = make_classification_data()
    estimator = backend.create_classifier(rule="brier").fit(X, y)
    before = estimator.predict_proba(X)
    labels = 1 - y + 5
    with pytest.raises(KeyboardInterrupt):
        backend.fit_with_early_stopping(estimator, X, labels, X, labels, metric=lambda y, p: raise_keyboard_interrupt())
    assert_array_equal(estimator.predict_proba(X), before)
    assert_array_equal(estimator.classes_, [0, 1])


@pytest.fixture
def default_sigint():
    """A background job inherits an ignored SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("default_sigint")
def test_compare_does_not_replace_the_signal_handler(monkeypatch):
    handlers = set()
    update = xgb.Booster.update

    def record_handlers(*arguments, **options):
        handlers.add((signal.getsignal(signal.SIGINT), sys.unraisablehook))
        return update(*arguments, **options)

    monkeypatch.setattr(xgb.Booster, "update", record_handlers)
    bp.compare(*make_classification_data(), ["log"], cv=2)
    assert handlers == {(signal.default_int_handler, sys.unraisablehook)}


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
@pytest.mark.usefixtures("default_sigint")
@pytest.mark.integration
def test_sigint_ends_the_cli_without_a_traceback_or_output_file(tmp_path):
    command = [sys.executable, "-m", "boostproper", "compare", "--cv", "50", "--html", tmp_path / "r.html"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline().startswith("Read 20,000 rows")  # The handler is set, and training is next.
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=60)[1], process.returncode) == ("boostproper: interrupted\n", 130)
    assert not list(tmp_path.iterdir())
