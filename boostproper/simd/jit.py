"""The JIT policy: compile on the first call, release the GIL, and cache on disk where possible.

Nothing here uses `parallel=True`: Numba's threads busy-wait in competition with XGBoost's, and are not fork-safe.
"""

import contextlib
import dataclasses
import hashlib
import pickle
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache, lru_cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from boostproper.device_arrays import is_device_array
from boostproper.simd.lanes import Lanes
from boostproper.simd.trace import Array, Trace

RESULT_COUNT = 6  # A kernel returns this many floats, padded with zeros.
_LAYOUT_FLAGS = 0x503  # C and Fortran order, alignment and writability: the flags that Numba types an array by.
_MODULE_PREFIX = __name__.partition(".")[0] + "."
_TRACED_PACKAGES = ("simd", "kernels", "rules")  # Any kernel may call into these.
CACHE_ERRORS = EOFError, pickle.UnpicklingError, OSError  # A corrupt cache or a full disk disables caching.

type Layout = tuple[object, ...]  # The result of `describe_argument` for each argument.


@dataclasses.dataclass(frozen=True)
class CompileTimeConstant:
    """The loop receives `value` unconverted. The compiled code is reused while `key` compares equal."""

    value: Any = dataclasses.field(compare=False)
    key: Any


class _SpecializedFunction(ABC):
    """A loop's compiled code: one version for each layout of its arguments."""

    def __init__(self, loop: Callable[..., Any]) -> None:
        self.loop = loop
        self.compiled: dict[Any, Callable[..., Any]] = {}

    @abstractmethod
    def _make_function(self, layout: Layout) -> FunctionType:
        """Return a new function object for Numba to compile."""

    def _run(self, layout: Layout, values: Sequence[object]) -> Any:
        # Dispatchers compile lazily, so a thread that loses the race in `setdefault` has wasted no compilation.
        compiled = self.compiled.get(layout) or self.compiled.setdefault(layout, self._make_dispatcher(layout))
        try:
            return compiled(*values)
        except CACHE_ERRORS:
            self.compiled[layout] = self._make_dispatcher(layout, is_cached=False)
            return self.compiled[layout](*values)

    def _bind(self, constant_layout: Layout, constant_values: Sequence[object]) -> Callable[..., Any]:
        # Describing the arguments is slow when the CPU caches are cold, as they are after the booster's round.
        functions: dict[tuple[int, ...], Callable[..., Any]] = {}

        def call(*arguments: Any) -> Any:
            if function := functions.get(arguments[0].strides):
                return function(*arguments)
            layout = (*constant_layout, *[describe_argument(argument, []) for argument in arguments])
            result = self._run(layout, (*constant_values, *arguments))
            functions[arguments[0].strides] = partial(self.compiled[layout], *constant_values)
            return result

        return call

    def _make_dispatcher(self, layout: Layout, is_cached: bool = True) -> Any:
        # A unique name gives each version separate cache files. Otherwise, processes that compile different versions
        # concurrently could corrupt a shared index.
        function = self._make_function(layout)
        identity = f"{self.loop.__module__}{layout}{_get_compiler_options()}{_hash_sources(self.loop, layout)}"
        function.__qualname__ = f"{self.loop.__name__}_{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
        dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
        if is_cached and is_package_code(self.loop) and CompileTimeConstant.__name__ not in identity:
            with contextlib.suppress(RuntimeError):  # Without a writable directory, each process compiles.
                dispatcher.enable_caching()
        return dispatcher


class Kernel(_SpecializedFunction):
    """Compiles `loop(trace, *arguments)` into a function that is called as `loop(*arguments)`.

    The loop receives an array as an `Array`, a number as float32 `Lanes`, and a dataclass or tuple as a copy with
    converted items, so new values need no recompilation. None, bools and ranges are compile-time constants. The loop
    returns a list of `Sum` and `Flag` objects, and the caller receives their values as floats.
    """

    def __call__(self, *arguments: object) -> tuple[float, ...]:
        values: list[object] = [0, sys.maxsize]
        return self._run(tuple([describe_argument(argument, values) for argument in arguments]), values)

    def bind(self, rows: range, *constants: object) -> Callable[..., tuple[float, ...]]:
        """Restrict the kernel to `rows`, which must start at a multiple of 16, and fix its leading arguments.

        The first remaining argument must be an array, whose strides select the compiled version. The others must be
        arrays, floats or None, of the same type in every call.
        """
        values: list[object] = [rows.start, rows.stop]
        return self._bind(tuple([describe_argument(constant, values) for constant in constants]), values)

    def _make_function(self, layout: Layout) -> FunctionType:
        return _make_traced_function(self.loop, layout)


class Loop(_SpecializedFunction):
    """Compiles a plain Numba function, for scalar loops."""

    def __call__(self, *arguments: object) -> Any:
        layout = [describe_argument(value, []) if type(value) is np.ndarray else type(value) for value in arguments]
        return self._run(tuple(layout), arguments)

    def bind(self) -> Callable[..., Any]:
        """Return a function with less overhead per call, whose arguments are restricted as in `Kernel.bind`."""
        return self._bind((), ())

    def _make_function(self, layout: Layout) -> FunctionType:
        return FunctionType(self.loop.__code__, self.loop.__globals__)


def describe_argument(argument: Any, values: list[object]) -> Hashable:
    """Return the part of `argument` that the compiled code depends on, and append its run-time values to `values`."""
    argument_type: Any = type(argument)
    if argument_type is float:
        values.append(argument)
        return "number"
    if argument_type is np.ndarray:
        values.append(argument)
        return argument.dtype.char, argument.ndim, argument.flags.num & _LAYOUT_FLAGS
    if argument is None:
        values.append(None)  # A bound kernel forwards its arguments unfiltered, so None is always passed.
        return None
    if argument_type is bool or argument_type is range or argument_type is CompileTimeConstant:
        return argument
    if argument_type is tuple:
        return tuple, *[describe_argument(item, values) for item in argument]
    if (names := _get_field_names(argument_type)) is not None:
        return argument_type, *[(name, describe_argument(getattr(argument, name), values)) for name in names]
    if is_device_array(argument):
        values.append(argument)
        return argument.dtype.char, argument.ndim
    values.append(float(argument))
    return "number"


@lru_cache(256)
def _get_field_names(argument_type: type) -> list[str] | None:
    return (
        [field.name for field in dataclasses.fields(argument_type)] if dataclasses.is_dataclass(argument_type) else None
    )


def is_package_code(code: object) -> bool:
    """Return whether a class or function is defined in this package, whose source is part of the cache key."""
    return code.__module__.startswith(_MODULE_PREFIX)


def rebuild_argument(description: Any, traced: Iterator[object]) -> object:
    if isinstance(description, CompileTimeConstant):
        return description.value
    if description is None or isinstance(description, bool | range):
        return description
    if description[0] is tuple:
        return tuple([rebuild_argument(part, traced) for part in description[1:]])
    if isinstance(description[0], type):
        formula: Any = object.__new__(description[0])
        vars(formula).update({name: rebuild_argument(part, traced) for name, part in description[1:]})
        return formula
    return next(traced)


def _call_intrinsic(*values: Any) -> Any:
    return emit(values)  # type: ignore[name-defined]  # noqa: F821


def _make_traced_function(loop: Callable[..., Any], layout: Layout) -> FunctionType:
    result_type = numba.types.UniTuple(numba.float64, RESULT_COUNT)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, packed: Any) -> ir.Value:
        start, stop, *values = cgutils.unpack_tuple(builder, packed[0])
        trace = Trace(context, builder, start, stop)
        traced = iter(
            [
                Array(trace, numba_type, value)
                if isinstance(numba_type, numba.types.Array)
                else Lanes.broadcast(builder, value).to_float32()
                for numba_type, value in zip(signature.args[0].types[2:], values, strict=True)
                if numba_type != numba.types.none
            ]
        )
        results = [total.reduce() for total in loop(trace, *[rebuild_argument(part, traced) for part in layout])]
        return context.make_tuple(builder, result_type, results + [ir.DoubleType()(0)] * (RESULT_COUNT - len(results)))

    # Numba's cache always misses for a closure, so the intrinsic is passed as a global.
    emit = intrinsic(lambda typing_context, values: (result_type(values), generate))
    return FunctionType(_call_intrinsic.__code__, {"__name__": __name__, "emit": emit})


def _hash_sources(loop: Callable[..., Any], layout: Layout) -> str:
    """Numba detects edits only in a function's own file, but a kernel contains code from many."""
    modules = {code.__module__ for code in (loop, *_find_classes(layout)) if is_package_code(code)}
    paths = {Path(str(sys.modules[name].__file__)) for name in modules}
    paths.update(Path(__file__).parent.parent / name for name in _TRACED_PACKAGES)
    return "".join(sorted(map(_hash_path, paths)))


def _find_classes(description: object) -> list[type]:
    """Return the dataclasses in a layout, with their base classes."""
    if isinstance(description, tuple):
        return [cls for part in description for cls in _find_classes(part)]
    return list(description.__mro__) if isinstance(description, type) else []


@cache
def _hash_path(path: Path) -> str:
    sources = sorted(path.glob("*.py")) if path.is_dir() else [path]
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


@cache
def _get_compiler_options() -> str:
    config = numba.config
    return f"{config.BOUNDSCHECK}{config.CPU_NAME}{config.CPU_FEATURES}{llvmlite.binding.get_host_cpu_name()}"
