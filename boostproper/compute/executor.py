"""One process-wide pool of worker threads, for tasks that release the GIL."""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue


class _ThreadPool:
    """Daemon threads that start on demand and block on one queue while idle."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Discard all state. A forked child inherits no threads, and may inherit a lock that is held."""
        self.queue: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.lock = threading.Lock()
        self.worker_count = 0

    def submit(self, functions: Sequence[Callable[[], None]]) -> None:
        """Queue at most one function per worker. Those that no thread can be started for are dropped."""
        with self.lock, contextlib.suppress(RuntimeError):  # The thread limit is reached, or Python is exiting.
            while self.worker_count < len(functions):
                name = f"boostproper-{self.worker_count}"
                threading.Thread(target=self._run_worker, name=name, daemon=True).start()
                self.worker_count += 1
        for function in functions[: self.worker_count]:
            self.queue.put(function)

    def _run_worker(self) -> None:
        while True:
            self.queue.get()()


_POOL = _ThreadPool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_POOL.reset)


class _Job[Result]:
    """The tasks of one `run_tasks` call. A worker holds one of `worker_locks` while it runs them."""

    def __init__(self, tasks: Sequence[Callable[[], Result]], worker_count: int) -> None:
        self.pending = deque(enumerate(tasks))
        self.worker_locks = [threading.Lock() for _ in range(worker_count)]
        self.results: dict[int, Result] = {}
        self.errors: list[BaseException] = []

    def run_pending(self) -> None:
        while True:
            try:
                index, task = self.pending.popleft()
            except IndexError:
                return
            self.results[index] = task()

    def run_in_worker(self, lock: threading.Lock) -> None:
        with lock:
            try:
                self.run_pending()
            except BaseException as error:
                self.pending.clear()
                self.errors.append(error)

    def cancel_and_wait(self) -> None:
        """Drop the pending tasks and wait for the running ones. An interrupt is deferred until they have finished."""
        while True:
            try:
                self.pending.clear()
                for lock in self.worker_locks:
                    with lock:
                        pass
                return
            except BaseException as interrupt:
                self.errors.append(interrupt)


def run_tasks[Result](tasks: Sequence[Callable[[], Result]], thread_count: int) -> list[Result]:
    """Run `tasks` on at most `thread_count` threads, including the caller's, and return their results in order.

    Each thread takes the next pending task. The caller never waits for a worker that has not started, since the
    booster's spinning OpenMP threads or another fit can delay it. No task is running when this returns or raises.
    """
    worker_count = min(thread_count, len(tasks)) - 1
    if worker_count < 1:
        return [task() for task in tasks]
    job = _Job(tasks, worker_count)
    try:
        _POOL.submit([partial(job.run_in_worker, lock) for lock in job.worker_locks])
        job.run_pending()
    finally:
        job.cancel_and_wait()
    if job.errors:
        raise job.errors[0]
    return [job.results.pop(index) for index in range(len(tasks))]
