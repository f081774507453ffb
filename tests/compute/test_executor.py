"""The thread pool. Tasks synchronize through barriers and events, so that no test depends on scheduling."""

import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from boostproper.compute import executor
from boostproper.compute.executor import run_tasks

TIMEOUT = 30


def get_task_threads(thread_count):
    """Run tasks that can finish only if each is on a separate thread."""
    barrier = threading.Barrier(thread_count, timeout=TIMEOUT)

    def get_thread():
        barrier.wait()
        return threading.current_thread()

    return set(run_tasks([get_thread] * thread_count, thread_count))


def count_task_threads(thread_count):
    return len(get_task_threads(thread_count))


@pytest.fixture
def empty_pool(monkeypatch):
    monkeypatch.setattr(executor, "_POOL", executor._ThreadPool())


def test_results_are_in_task_order():
    second_has_finished = threading.Event()

    def finish_last():
        assert second_has_finished.wait(TIMEOUT)
        return "first"

    assert run_tasks([finish_last, lambda: "second", second_has_finished.set], 2) == ["first", "second", None]


def test_one_thread_runs_tasks_on_the_caller():
    assert set(run_tasks([threading.current_thread] * 5, 1)) == {threading.current_thread()}


@pytest.mark.usefixtures("empty_pool")
def test_workers_persist_between_calls():
    threads = get_task_threads(3)
    assert len(threads) == 3
    assert threading.current_thread() in threads
    assert get_task_threads(3) == threads


def test_thread_count_limits_a_larger_pool():
    def get_thread():
        time.sleep(0.001)
        return threading.current_thread()

    get_task_threads(5)
    assert len(set(run_tasks([get_thread] * 50, 2))) <= 2


@pytest.mark.usefixtures("empty_pool")
def test_caller_does_not_wait_for_a_busy_worker():
    started = threading.Barrier(3, timeout=TIMEOUT)
    released = threading.Event()

    def block():
        started.wait()
        return released.wait(TIMEOUT)

    with ThreadPoolExecutor(1) as pool:
        blocking_call = pool.submit(run_tasks, [block] * 2, 2)
        started.wait()
        threads = run_tasks([threading.current_thread] * 4, 2)
        released.set()
        assert blocking_call.result() == [True, True]
    assert set(threads) == {threading.current_thread()}


@pytest.mark.usefixtures("empty_pool")
def test_tasks_run_on_the_caller_if_no_thread_can_start(monkeypatch):
    def fail_to_start(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", fail_to_start)
    assert run_tasks([partial(abs, -index) for index in range(4)], 3) == [0, 1, 2, 3]
    assert executor._POOL.queue.empty()


@pytest.mark.parametrize("error_type", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("is_raised_in_caller", [False, True])
def test_error_propagates_after_running_tasks_finish(error_type, is_raised_in_caller):
    caller = threading.current_thread()
    barrier = threading.Barrier(2, timeout=TIMEOUT)
    events = []

    def fail_or_finish():
        barrier.wait()
        if (threading.current_thread() is caller) == is_raised_in_caller:
            raise error_type
        time.sleep(0.2)
        events.append("running task")

    with pytest.raises(error_type):
        run_tasks([fail_or_finish] * 2 + [partial(events.append, "pending task")], 2)
    assert events == ["running task"]
    assert count_task_threads(2) == 2


def test_interrupt_during_the_wait_is_deferred():
    class InterruptedLock:
        attempt_count = 0

        def __enter__(self):
            self.attempt_count += 1
            if self.attempt_count == 1:
                raise KeyboardInterrupt

        def __exit__(self, *_):
            pass

    job = executor._Job([], 0)
    job.worker_locks.append(lock := InterruptedLock())
    job.cancel_and_wait()
    assert lock.attempt_count == 2
    assert list(map(type, job.errors)) == [KeyboardInterrupt]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="the platform cannot fork")
def test_forked_child_starts_new_workers():
    assert count_task_threads(3) == 3
    with executor._POOL.lock:  # The child inherits it in the locked state.
        process_pool = multiprocessing.get_context("fork").Pool(1)
    with process_pool:
        assert process_pool.apply_async(count_task_threads, (3,)).get(TIMEOUT) == 3
