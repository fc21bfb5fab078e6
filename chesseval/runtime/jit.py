"""How Numba code is compiled and cached.

Kernels are serial, release the GIL and allocate nothing: callers pass the output arrays and bring the threads.
That keeps them usable in forked workers, and spares them reference counting.
"""

import hashlib
import logging
import pickle
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import binding
from numba.core import codegen, event
from numba.core.ccallback import CFunc
from numba.core.runtime import rtsys
from numpy.typing import NDArray

from chesseval.runtime.progress_bar import progress_bar

log = logging.getLogger(__name__)

Array = NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])

# Casts for compiled code. They also keep a constant argument from getting a compiled copy of its function to itself.
i64: Callable[[Any], int] = np.int64  # type: ignore[assignment]
f32: Callable[[Any], float] = np.float32  # type: ignore[assignment]
flag: Callable[[Any], bool] = np.bool_  # type: ignore[assignment]

# The name and features of the processor that kernels are compiled for. Numba keeps a cache for each processor.
PROCESSOR: str = numba.config.CPU_NAME or binding.get_host_cpu_name()
FEATURES: str = codegen.get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES

_ROOT = Path(__file__).parents[1]
_IMPORT = re.compile(rb"^from chesseval\.([\w.]+) import", re.MULTILINE)
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


class _Compiling(event.Listener):
    """Tells the user that Numba is compiling, and shows its progress."""

    bar: Any = None
    depth = 0

    def on_start(self, started: Any) -> None:
        function = started.data["dispatcher"].py_func
        self.depth += 1
        if function.__module__.startswith("chesseval."):
            if self.bar is None:
                log.info("compiling for this processor; that takes up to a minute, and is then cached")
            if self.bar is None or self.bar.disable:
                self.bar = progress_bar(" functions", desc="compiling")
            self.bar.set_postfix_str(function.__name__, refresh=False)
            self.bar.update()

    def on_end(self, _ended: Any) -> None:
        self.depth -= 1  # Numba compiles on one thread at a time
        if not self.depth and self.bar is not None:
            self.bar.close()


event.register("numba:compile", _Compiling())


def kernel(function: F) -> F:
    """Compile a function that Python calls, and keep the machine code on disk where that is possible."""
    return _cached(numba.njit(**_OPTIONS)(function), function)


def quick_kernel(function: F) -> F:
    """Compile a kernel that keeps the GIL, since it is done long before another thread would give that back."""
    return _cached(numba.njit(**_OPTIONS | {"nogil": False})(function), function)


@cache
def callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile, now, a function that kernels call through its `address`, so that they need no recompiling for it."""
    compiled = CFunc(function, (signature.args, signature.return_type), {}, {"error_model": "numpy", "_nrt": False})
    _cached(compiled, function).compile()
    return compiled


def _cached(compiled: Any, function: Callable[..., Any]) -> Any:
    if numba.config.BOUNDSCHECK or numba.config.DISABLE_JIT:
        return compiled
    try:
        compiled.enable_caching()
    except RuntimeError:  # no writable cache folder
        return compiled
    # Numba watches the kernel's own file only, and would serve stale code after a helper changed elsewhere.
    files = compiled._cache._cache_file
    files._source_stamp = source_stamp(Path(function.__code__.co_filename))
    files._load_index = partial(_readable_index, files._load_index)
    files.save = partial(_save_under_own_name, files)
    compiled._cache.load_overload = partial(_load_directly, compiled._cache)
    return compiled


def _save_under_own_name(files: Any, key: Any, data: Any) -> None:
    """Numba counts a kernel's files up, so two processes that compile at once could swap their signatures' code."""
    name = files._data_name(int(hashlib.sha256(repr(key).encode()).hexdigest()[:12], 16))
    files._save_data(name, data)
    files._save_index(files._load_index() | {key: name})


def _load_directly(cached: Any, signature: Any, context: Any) -> Any:
    """Load cached code without first importing all that compiling needs, which takes Numba half a second."""
    rtsys.initialize(context)
    with cached._guard_against_spurious_io_errors():
        return cached._load_overload(signature, context)


def _readable_index(load: Callable[[], dict[Any, str]]) -> dict[Any, str]:
    """Treat an unreadable index as empty. After an upgrade, Numba unpickles it before seeing that it is stale."""
    try:
        return load()
    except (ImportError, AttributeError, TypeError, EOFError, pickle.UnpicklingError):
        return {}


def inline(function: F) -> F:
    """Compile a helper that only other compiled code calls."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def routine(function: F) -> F:
    """Compile a helper that only other compiled code calls, and that is too large to copy into each caller."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


@cache
def source_stamp(file: Path) -> str:
    """Return a digest of a source file and of all that it imports from this package."""
    source = file.read_bytes()
    digest = hashlib.sha256(source)
    for module in _IMPORT.findall(source):
        imported = _ROOT.joinpath(*module.decode().split(".")).with_suffix(".py")
        if imported.is_file():
            digest.update(source_stamp(imported).encode())
    return digest.hexdigest()
