"""The baselines in bench/ compute what boostproper does, and saved results render into the documentation."""

import json

import numpy as np
import pytest
import xgboost as xgb
from numpy.testing import assert_allclose

import boostproper as bp
from bench.__main__ import main
from bench.candidates import get_projection_params
from bench.data import MIN_CLASS_ROWS, Samples, get_builtin_params, make_synthetic_data
from bench.numpy_baseline import NumpyBaseline
from bench.results import load_result, save_result
from bench.sections import SECTIONS, Section
from bench.shared_trees import FitResult, select_output_count
from bench.training import Trainer, get_best_round_and_loss

COMMON_RULES = pytest.mark.parametrize("rule", [bp.Log(), bp.Brier(), bp.Exponential()], ids=str)


def assert_proportional(actual, expected):
    assert_allclose(actual * np.abs(expected).sum() / np.abs(actual).sum(), expected, rtol=2e-3, atol=1e-6)


def test_binary_baseline_matches_the_gradient(rule, rng):
    y = rng.integers(0, 2, 500).astype(np.float32)
    margin = rng.normal(size=500)
    actual = NumpyBaseline(rule, margin).compute_binary_derivatives(y, margin)
    if isinstance(rule, bp.Focal):  # The baseline is plain focal loss.
        low, middle, high = (bp.logit.inverse((2 * y - 1) * (margin + step)) for step in (-1e-4, 0, 1e-4))
        low, middle, high = (-((1 - s) ** rule.gamma) * np.log(s) for s in (low, middle, high))
        assert_allclose(actual, [(high - low) / 2e-4, (high - 2 * middle + low) / 1e-8], atol=1e-5)
    else:
        assert_proportional(actual[0], rule.grad_hess(y, margin)[0])


@COMMON_RULES
def test_metric_baseline_matches_the_loss(rule, rng):
    y = rng.integers(0, 2, 500).astype(np.float32)
    margin = rng.normal(size=500)
    expected = rule.margin_loss(y, margin).mean()
    assert NumpyBaseline(rule, margin).compute_binary_loss(y, margin) == pytest.approx(expected, rel=1e-5)


@COMMON_RULES
def test_multiclass_baseline_matches_the_derivatives(rule, rng):
    y = rng.integers(0, 2, 500)
    margin = rng.normal(size=(500, 3))
    derivatives = NumpyBaseline(rule, margin).compute_multiclass_derivatives(np.eye(3, dtype=np.float32)[y], margin)
    expected_derivatives = bp.lightgbm.objective(rule, normalize=False)(y.astype(np.float32), margin)
    for actual, expected in zip(derivatives, expected_derivatives, strict=True):
        assert_proportional(actual, expected)


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("booster", ["xgboost", "lightgbm"])
def test_overhead_baselines_train_the_same_model(booster, class_count):
    trainer = Trainer(booster, make_synthetic_data(2000, class_count), 1, 4, has_callbacks=True)
    trainer.params["max_depth"] = 2  # Small nodes have tied splits, which rounding decides.
    expected = pytest.approx(get_best_round_and_loss(trainer.fit_builtin()), rel=1e-5)
    assert get_best_round_and_loss(trainer.bind_numpy_fit()()) == expected
    assert get_best_round_and_loss(trainer.fit_boostproper(rule="log")) == expected


@pytest.mark.parametrize("class_count", [3, 7, 61])
def test_projection_params_select_one_output_count(class_count):
    samples = Samples(np.random.default_rng(0).random((300, 3)), np.arange(300) % class_count)

    def predict(params):
        params = get_builtin_params("xgboost", samples, 1) | params
        return xgb.train(params, xgb.DMatrix(*samples), 2).inplace_predict(samples.X).tolist()

    one_output = get_projection_params(1, class_count)
    assert predict(one_output) == predict(one_output | {"multi_projection_ratio": 1.01 / class_count})
    assert predict(one_output) != predict(get_projection_params(2, class_count))


def test_output_count_is_selected_on_validation_rows():
    def create_result(valid_loss, test_loss):
        return FitResult(np.array(test_loss), np.array(valid_loss), np.array([1.0, 2.0]), 2, 0, 0, 0, False)

    projections = {1: create_result([2, 0.8], [0.1, 0.1]), 2: create_result([1, 0.9], [5, 5])}
    assert select_output_count(projections, create_result([2, 1], [2, 1])) == 2
    assert select_output_count(projections, create_result([2, 0.5], [2, 6])) == 1  # Neither reaches 0.5.


def test_subsample_keeps_rare_classes():
    y = np.repeat([0, 1, 2], [9970, 25, 5])
    assert np.bincount(Samples(np.zeros((len(y), 1)), y).subsample(1000).y).tolist() == [997, MIN_CLASS_ROWS, 5]


def test_saved_result_is_strict_json_and_keeps_infinity(tmp_path):
    save_result(tmp_path / "result.json", {"records": [{"time": np.inf, "rps": np.nan, "rounds": np.int64(3)}]})
    json.loads((tmp_path / "result.json").read_bytes(), parse_constant=pytest.fail)
    assert load_result(tmp_path / "result.json") == {"records": [{"time": np.inf, "rps": None, "rounds": 3}]}


@pytest.fixture
def measured_names(monkeypatch):
    """Replaces the registry by two instant sections, and lists the name of each one that runs."""
    names = []

    def create_section(name):
        def measure(options):
            names.append(name)
            yield {"rule": name, "class_count": 3, "ratio": 1.234}

        return Section(measure, SECTIONS["constructed_rules"].summarize)

    sections = {name: create_section(name) for name in ("first", "second")}
    for module in ("__main__", "results"):
        monkeypatch.setattr(f"bench.{module}.SECTIONS", sections)
    return names


def test_run_resumes_with_the_missing_sections(measured_names, tmp_path):
    arguments = ["--json-directory", str(tmp_path)]
    for sections in (["second"], [], [], ["second"]):
        assert main([*sections, *arguments]) == 0
    assert measured_names == ["second", "first", "second"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["first.json", "second.json"]


def test_failed_section_keeps_its_records(monkeypatch, tmp_path):
    def measure(options):
        yield {"ratio": 2}
        raise MemoryError

    monkeypatch.setitem(SECTIONS, "rules", SECTIONS["rules"]._replace(measure=measure))
    assert main(["rules", "--json-directory", str(tmp_path)]) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["rules.partial.json"]
    assert load_result(tmp_path / "rules.partial.json")["records"] == [{"ratio": 2}]


def test_write_docs_replaces_only_the_marked_blocks(measured_names, tmp_path, capsys):
    page = tmp_path / "page.md"
    unchanged = "<!-- end -->\nBetween\n<!-- table: second -->\nkept\n<!-- end -->\n"
    page.write_text(f"Before\n<!-- table: first -->\nstale\n{unchanged}")
    main(["first", "--json-directory", str(tmp_path)])
    texts = []
    for _ in range(2):
        assert main(["--write-docs", str(page), "--json-directory", str(tmp_path)]) == 0
        texts.append(page.read_text())
    assert texts[0] == texts[1]
    assert texts[0].startswith("Before\n<!-- table: first -->\n")
    assert texts[0].endswith(f"| `first` | 1.23 |\n\n{unchanged}")
    assert "stale" not in texts[0]
    assert "no result for second" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<!-- table: third -->\n<!-- end -->", "unknown section 'third'"),
        ("<!-- table: first -->\nprose\n<!-- table: second -->\n<!-- end -->", "'first' in"),
        ("<!-- table: first -->\n<!-- end -->", "come from --smoke-test"),
    ],
)
def test_write_docs_rejects_invalid_input(text, message, measured_names, tmp_path, capsys):
    page = tmp_path / "page.md"
    page.write_text(text)
    main(["--smoke-test", "--json-directory", str(tmp_path)])
    with pytest.raises(SystemExit):
        main(["--write-docs", str(page), "--json-directory", str(tmp_path)])
    assert message in capsys.readouterr().err
    assert page.read_text() == text


@pytest.mark.parametrize(
    "name", ["overhead", "projection", "threads", "rules", "constructed_rules", "row_sampling", "row_sampling_scaling"]
)
@pytest.mark.integration
def test_section_passes_its_smoke_test(name, tmp_path, capsys):
    for class_count in (2, 3):
        X, y = make_synthetic_data(300, class_count)
        X.assign(target=y).to_parquet(tmp_path / f"classes_{class_count}.parquet")
    assert main([name, "--smoke-test", "--threads", "1", "--data", str(tmp_path)]) == 0
    assert "|---|" in capsys.readouterr().out
