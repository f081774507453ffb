"""Finding a GPU, checking it, and running out of its memory."""

import gc
import subprocess
import sys

import numpy as np
import pytest
import xgboost as xgb

import boostproper as bp
from boostproper.benchmarking.timing import disable_garbage_collection
from boostproper.cuda import discovery, scalar
from boostproper.cuda.device import DISABLING_VARIABLE
from tests.problems import make_classification_data

pytestmark = pytest.mark.filterwarnings("ignore:.*(No visible GPU|Device is changed|mismatched devices)")

IMPORT_SCRIPT = """
import sys, boostproper as bp, numpy as np, xgboost as xgb
X = np.random.default_rng(0).normal(size=(300_000, 2))
bp.ProperXGBClassifier(n_estimators=1).fit(X, X[:, 0] > 0)
xgb.train({}, xgb.DMatrix(X, X[:, 0] > 0), 1, obj=bp.xgboost.objective())
bp.benchmark
print(sorted({"cupy", "cuda", "numba.cuda", "numba_cuda_mlir"} & set(sys.modules)))
"""


@pytest.mark.integration
def test_cuda_libraries_are_not_imported_for_the_cpu():
    assert subprocess.run([sys.executable, "-c", IMPORT_SCRIPT], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize("name", ["cuda", "cuda:0", "gpu"])
def test_device_names_select_the_gpu(cuda_backend, name):
    assert discovery.open_backend(name) is cuda_backend is not None


@pytest.mark.parametrize("name", ["cpu", "sycl:gpu", "cuda:99", None])
def test_other_device_names_select_no_gpu(cuda_backend, name):
    assert discovery.open_backend(name) is None


@pytest.mark.parametrize("missing_module", ["numba_cuda_mlir", "cupy"])
def test_fit_without_the_extra_gives_the_host_paths_model(monkeypatch, missing_module):
    monkeypatch.setattr("boostproper.xgboost.device.MIN_DEVICE_MARGINS", 0)
    X, y = make_classification_data(200, 3)
    classifier = bp.ProperXGBClassifier(device="cuda", trees="shared", n_estimators=3)
    with monkeypatch.context() as patch:
        patch.setenv(DISABLING_VARIABLE, "1")
        expected = classifier.fit(X, y).get_booster().save_raw()
    monkeypatch.setitem(sys.modules, missing_module, None)
    monkeypatch.setattr(discovery, "_import_libraries", discovery._import_libraries.__wrapped__)
    assert discovery.open_backend("cuda") is None
    assert classifier.fit(X, y).get_booster().save_raw() == expected


def test_first_use_refuses_a_device_that_computes_wrongly(cuda_backend, monkeypatch):
    monkeypatch.setitem(scalar._TEMPLATES, np.divide, "{} / {} * float32(1.001)")
    monkeypatch.setattr("boostproper.cuda.launch._generated_kernels", {})
    monkeypatch.setattr(discovery, "_create_backend", discovery._create_backend.__wrapped__)
    with pytest.raises(
        RuntimeError, match=f"the gradient on cuda:0 differs from the CPU's by .*{DISABLING_VARIABLE}=1"
    ):
        bp.ProperXGBClassifier(device="cuda", n_estimators=1).fit(*make_classification_data(50))


def test_first_use_refuses_a_device_that_traverses_wrongly(cuda_backend, monkeypatch):
    monkeypatch.setattr("boostproper.cuda.traversal.DeviceForest.assign_leaves", lambda *_: None)
    with pytest.raises(RuntimeError, match="the leaf index on cuda:0 differs from the CPU's by 1"):
        discovery._create_backend.__wrapped__(0)


def test_running_out_of_device_memory_names_the_remedy(cuda_backend, monkeypatch):
    allocate = cuda_backend.device.allocate
    monkeypatch.setattr(cuda_backend, "allocate_margins", lambda shape: allocate((1 << 38, shape[1])))
    classifier = bp.ProperXGBClassifier(device="cuda", trees="shared", n_estimators=1)
    with pytest.raises(MemoryError, match=rf"cuda:0 ran out of memory: .*[\d,]+ bytes.*{DISABLING_VARIABLE}=1"):
        classifier.fit(*make_classification_data(50, 3))
    assert not hasattr(classifier, "booster_")


def test_boosters_memory_error_is_reported_once(cuda_backend):
    message = "Memory allocation error on worker 0: std::bad_alloc: cudaErrorMemoryAllocation: out of memory"
    with pytest.raises(MemoryError, match=f"^cuda:0 ran out of memory: {message}. Train"):  # noqa: SIM117
        with cuda_backend.device.activate(), cuda_backend.device.activate():
            raise xgb.core.XGBoostError(f"{message}\n- Free memory: 1MB")


@pytest.mark.parametrize("params", [{}, {"trees": "shared", "cv": 2, "calibrate": True}], ids=str)
def test_fit_releases_its_device_memory_without_a_garbage_collection(cupy, params):
    classifier = bp.ProperXGBClassifier(device="cuda", n_estimators=2, **params)
    data, pool = make_classification_data(40, 3), cupy.get_default_memory_pool()
    classifier.fit(*data)  # A compilation leaves reference cycles.
    gc.collect()
    pool.free_all_blocks()
    with disable_garbage_collection():
        expected = pool.total_bytes()
        classifier.fit(*data)
        assert pool.total_bytes() == expected
