"""Lazy numba JIT decorators, and vectorizable float32 exp and log for compiled loops."""

import gc
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property, update_wrapper
from typing import Any, cast

import numpy as np

from sayso.core.jit_cache import create_dispatcher, verify_cache_files

# Reassociation and fused multiply-add allow vectorization. Infinities and NaN keep their IEEE semantics.
_NUMBA_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy", "nogil": True}
_LN2, _SQRT_HALF_BITS = np.float32(np.log(2)), np.float32(0.5**0.5).view(np.int32)
_EXP_COEFFICIENTS = tuple(np.float32(1 / factorial) for factorial in (720, 120, 24, 6, 2, 1, 1))
_LOG_COEFFICIENTS = tuple(np.float32(2 / odd) for odd in (9, 7, 5, 3, 1))
_UNUSED_NUMBA_DEPENDENCIES = ("cffi", "scipy", "scipy.linalg.cython_blas")  # optional, and slow to import


def jit[Function: Callable[..., Any]](function: Function) -> Function:
    """Return `function` wrapped to compile on its first call, so that numba is imported only when needed.

    Indices are not bounds-checked, and global constants are frozen at compile time.
    """
    return cast(Function, update_wrapper(_JitFunction(function), function))


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Return `jit(function)` with forced inlining, for short functions: a call passes seven arguments per array."""
    return cast(Function, update_wrapper(_JitFunction(function, forceinline=True), function))


@cache
def preload_numba() -> None:
    """Initialize numba without importing its optional dependencies, which saves 0.2 s. Forked workers inherit it.

    Call it only in sayso's own programs, while no other thread imports SciPy. For the rest of the process, compiled
    code cannot call cffi functions, and its `np.convolve` does not use BLAS.
    """
    hidden_names = [name for name in _UNUSED_NUMBA_DEPENDENCIES if name not in sys.modules]
    sys.modules.update(cast(Any, dict.fromkeys(hidden_names)))  # importing these raises ModuleNotFoundError
    try:
        with pause_garbage_collection():
            exp(np.float32(0))
            gc.freeze()
    finally:
        for name in hidden_names:
            del sys.modules[name]


class _JitFunction:
    """A function whose numba dispatcher is created on first use."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self.function, self.options = function, _NUMBA_OPTIONS | options

    def __call__(self, *args: Any) -> Any:
        dispatcher = self.dispatcher
        try:
            _current_call.dispatcher = dispatcher
            return dispatcher(*args)
        finally:
            _current_call.dispatcher = None
            if compilation := _current_call.compilation:
                _current_call.compilation = None
                compilation.close()

    @cached_property
    def dispatcher(self) -> Any:
        _register_numba_extensions()
        return create_dispatcher(self.function, self.options)


class _Compilation(ExitStack):
    """The state of a call during which numba loads or compiles a signature. It is closed when the call returns."""

    def __init__(self) -> None:
        super().__init__()
        self._verified_dispatchers: list[Any] = []
        self._interrupts: list[BaseException] = []

    def verify_cache(self, dispatcher: Any) -> None:
        """Verify the cache files of `dispatcher`, once, before numba reads them."""
        if dispatcher not in self._verified_dispatchers:
            self._verified_dispatchers.append(dispatcher)
            self.enter_context(verify_cache_files(dispatcher))

    def capture_interrupts(self) -> None:
        """Record exceptions that a signal handler raises inside an LLVM callback, which Python would only print."""
        previous_hook = sys.unraisablehook

        def record_interrupt(event: Any) -> None:
            if isinstance(event.exc_value, Exception | None):
                previous_hook(event)
            else:
                self._interrupts.append(event.exc_value)

        self.callback(self.raise_interrupt)
        self.callback(setattr, sys, "unraisablehook", previous_hook)
        sys.unraisablehook = record_interrupt

    def raise_interrupt(self) -> None:
        """Raise the first recorded interrupt, if there is one."""
        if self._interrupts:
            raise self._interrupts[0] from None


class _CurrentCall(threading.local):
    """Thread-local state of the active call to a JIT function."""

    dispatcher: Any = None
    compilation: _Compilation | None = None


_current_call = _CurrentCall()


@cache
def _register_numba_extensions() -> None:
    """Import numba, and register the SIMD and `_JitFunction` types and the listener that starts a _Compilation."""
    with pause_garbage_collection():
        import numba
        from numba.core import event
        from numba.extending import typeof_impl

        import sayso.core.simd_llvm  # noqa: F401

    @typeof_impl.register(_JitFunction)
    def get_callee_type(callee: _JitFunction, _: Any) -> Any:
        if _current_call.compilation:
            _current_call.compilation.verify_cache(callee.dispatcher)
        return numba.typeof(callee.dispatcher)

    class CompilerLockListener(event.Listener):
        """numba acquires its compiler lock before it loads or compiles a signature, and again for each pass."""

        def on_start(self, event: Any) -> None:
            if _current_call.compilation:
                _current_call.compilation.raise_interrupt()
            elif _current_call.dispatcher is not None:
                _current_call.compilation = compilation = _Compilation()
                if threading.current_thread() is threading.main_thread():
                    compilation.capture_interrupts()
                compilation.verify_cache(_current_call.dispatcher)

        def on_end(self, event: Any) -> None:
            pass

    event.register("numba:compiler_lock", CompilerLockListener())


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the collector in the block. Importing numba allocates many objects, and none is garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@jit
def exp(x: np.float32) -> np.float32:
    """Return e^x for x in [-87, 88], computed as 2^n e^r with small r. Unlike libm's exp, this vectorizes."""
    n = np.rint(x * (np.float32(1) / _LN2))
    r, series = x - n * _LN2, np.float32(0)
    for coefficient in _EXP_COEFFICIENTS:
        series = series * r + coefficient
    return series * np.int32((np.int32(n) + 127) << 23).view(np.float32)


@jit
def log(x: np.float32) -> np.float32:
    """Return log(x) for finite x > 1e-37, as n log 2 + log m, with m near 1 and log m = 2 atanh((m - 1) / (m + 1))."""
    bits = np.float32(x).view(np.int32)
    n = np.int32(np.int32(bits - _SQRT_HALF_BITS) >> 23)
    m = np.int32(bits - (n << 23)).view(np.float32)
    z, series = (m - np.float32(1)) / (m + np.float32(1)), np.float32(0)
    for coefficient in _LOG_COEFFICIENTS:
        series = series * z * z + coefficient
    return np.float32(n) * _LN2 + z * series
