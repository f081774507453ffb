"""When kernels are compiled, and when they are loaded from the on-disk cache."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import boostproper as bp
from boostproper.kernels import binary, multiclass
from tests.processes import run_python

GRADIENT_SCRIPT = """
import sys, numpy as np, boostproper as bp
from boostproper.kernels import binary
rule = bp.rule(sys.argv[1])
y = np.arange(99) % 2
margin = np.linspace(-3, 3, 99)
gradient = bp.lightgbm.objective(rule, normalize=False)(y, margin)[0]
np.testing.assert_allclose(gradient, rule.grad_hess(y, margin)[0], rtol=1e-5)
print(sum(sum(kernel.stats.cache_misses.values()) for kernel in binary.compute_gradients.compiled.values()))
"""


@pytest.mark.integration
def test_cache_filled_by_concurrent_processes_is_reused(tmp_path):
    names = ["log", "brier", "vince", "beta(1,2)"] * 2

    def count_compilations(name):
        return run_python(GRADIENT_SCRIPT, name, NUMBA_CACHE_DIR=str(tmp_path))

    with ThreadPoolExecutor(8) as pool:
        assert "1" in list(pool.map(count_compilations, names))
    assert list(map(count_compilations, [*names[:3], "power(7)"])) == ["0"] * 4


RACE_SCRIPT = """
import sys, numpy as np
from numba.core.caching import IndexDataCacheFile
from boostproper.kernels.shared_trees import add_leaf_values
if sys.argv[2] == "racing":  # Simulates reading the index before another process writes it, then losing its own write.
    IndexDataCacheFile._load_index = lambda self: {}
    IndexDataCacheFile._save_index = lambda self, index: None
margin = np.zeros((1, 2), sys.argv[1])
add_leaf_values(margin, np.array([[1, 2]], sys.argv[1]), np.zeros(1, np.int32))
print(margin.tolist())
"""


@pytest.mark.integration
def test_concurrent_compilation_for_two_dtypes_keeps_their_code_separate(tmp_path):
    for arguments in [("float32", "first"), ("float64", "racing"), ("float32", "later")]:
        assert run_python(RACE_SCRIPT, *arguments, NUMBA_CACHE_DIR=str(tmp_path)) == "[[1.0, 2.0]]"


@pytest.fixture
def package_copy(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(bp.__file__).parent, tmp_path / "boostproper", ignore=ignore)


@pytest.mark.integration
def test_edited_rule_triggers_recompilation(package_copy):
    run_python(GRADIENT_SCRIPT, "brier", cwd=package_copy.parent)
    source = package_copy / "rules/builtin.py"
    source.write_bytes(source.read_bytes().replace(b"return 2 * p * q", b"return 30 * p * q"))
    assert run_python(GRADIENT_SCRIPT, "brier", cwd=package_copy.parent) == "1"


@pytest.mark.integration
def test_only_edits_to_traced_modules_invalidate_the_cache(package_copy):
    def count_compilations_after_editing(name):
        (package_copy / name).write_bytes((package_copy / name).read_bytes() + b"# Edited.\n")
        return run_python(GRADIENT_SCRIPT, "brier", cwd=package_copy.parent)

    names = ["cli/job.py", "cli/job.py", "training/session.py", "objectives/hessians.py", "simd/elementary.py"]
    assert list(map(count_compilations_after_editing, names)) == ["1", "0", "0", "1", "1"]


SUBCLASS_SCRIPT = """
import sys, numpy as np, boostproper as bp
class ScaledBrier(bp.Rule):
    def row_weight(self, p, q):
        return float(sys.argv[1]) * p * q
print(round(float(bp.lightgbm.objective(ScaledBrier(), normalize=False)([0], [0.0])[0][0]) * 8))
"""


@pytest.mark.integration
def test_edited_subclass_is_recompiled_in_the_next_process(tmp_path):
    assert [run_python(SUBCLASS_SCRIPT, factor, NUMBA_CACHE_DIR=str(tmp_path)) for factor in "27"] == ["2", "7"]


@pytest.mark.integration
def test_kernels_compile_without_a_writable_cache_directory(package_copy):
    # A regular file at the directory's path blocks writes even for root.
    (blocked := package_copy / "simd/__pycache__").touch()
    environment = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked / "below"))
    assert [run_python(GRADIENT_SCRIPT, "brier", cwd=package_copy.parent, **environment) for _ in "12"] == ["1", "1"]


@pytest.mark.integration
def test_corrupt_cache_triggers_recompilation(tmp_path):
    assert [run_python(GRADIENT_SCRIPT, "brier", NUMBA_CACHE_DIR=str(tmp_path)) for _ in "12"] == ["1", "0"]
    paths = list(tmp_path.rglob("*.nb?"))
    assert paths
    for path in paths:
        path.write_bytes(b"")
    assert run_python(GRADIENT_SCRIPT, "brier", NUMBA_CACHE_DIR=str(tmp_path)) == "1"


@pytest.mark.integration
def test_kernels_compile_for_a_cpu_without_avx(tmp_path):
    assert run_python(GRADIENT_SCRIPT, "power(3)", NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path)) == "1"


def test_new_rule_parameters_reuse_compiled_kernels(rng):
    def count_compiled_kernels(*names):
        for name in names:
            obj = bp.lightgbm.objective(name)
            for margin in [rng.normal(size=9)] + [rng.normal(size=(9, 3))] * obj.rule.multiclass:
                obj(np.arange(9) % 2, margin)
                obj.metric(np.arange(9) % 2, margin)
        kernels = [binary.compute_gradients, binary.sum_losses, multiclass.compute_gradients, multiclass.sum_losses]
        return [len(kernel.compiled) for kernel in kernels]

    # beta(40,2) is nearly flat at the base rate, so it compiles the version that adds log loss.
    expected = count_compiled_kernels("beta(1,2)", "beta(40,2)", "power(2.5)")
    assert count_compiled_kernels("beta(-0.5,0)", "beta(30,3)", "power(4)", "focal(0)", "focal(3)") == expected
