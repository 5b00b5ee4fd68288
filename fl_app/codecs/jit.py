"""Numba kernels, compiled once a machine and version of the code."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
import platformdirs
import xxhash
from numba.core.caching import CompileResultCacheImpl, FunctionCache, UserWideCacheLocator
from numba.core.types.misc import unliteral

type Kernel = Callable[..., Any]


@cache
def _source_digest(folder: Path) -> str:
    sources = [Path(__file__), *sorted(folder.glob("*.py"))]
    return xxhash.xxh3_64_hexdigest(b"".join(path.read_bytes() for path in sources))


class ContentLocator(UserWideCacheLocator):  # type: ignore[misc]
    """Keys Numba's cache by the text of a kernel's whole package.

    Numba's own key is one file's path and date. That misses changes to callees in other
    files, which would run stale code. And Flower unpacks each bundle to a new path, where the
    kernels would take 15 s to compile again.
    """

    def get_source_stamp(self) -> str:
        return _source_digest(Path(self._py_file).parent)

    def get_cache_path(self) -> str:
        cache_root = platformdirs.user_cache_path("pressflower")
        return str(cache_root / "kernels" / self.get_source_stamp())


class ContentStore(CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (ContentLocator,)


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Loads machine code without first setting up Numba's compiler, which imports SciPy.

    Kernels call nothing of it. A process's first `pcodec` call takes 0.1 s with this class, and
    0.35 s with Numba's own.
    """

    _impl_class = ContentStore

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)


def _compile(function: Kernel, **options: Any) -> Kernel:
    # Kernels never allocate, so reference counting (_nrt) would only slow their slices down.
    compiled = numba.njit(function, nogil=True, error_model="numpy", _nrt=False, **options)
    # Otherwise a kernel is compiled again for each constant that a caller passes to it.
    template_for = compiled.get_call_template
    compiled.get_call_template = lambda args, kws: template_for(tuple(map(unliteral, args)), kws)
    return cast(Kernel, compiled)


def kernel(function: Kernel) -> Kernel:
    """Each float operation rounds once, as IEEE 754 says, so all CPUs agree."""
    return _compile(function, fastmath=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def inlined(function: Kernel) -> Kernel:
    """A `kernel` for the inside of loops, which vectorize only when it is inlined."""
    return _compile(
        function, fastmath=False, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True
    )


def estimator(function: Kernel) -> Kernel:
    """Free to reorder sums: only for choices that the encoder writes down."""
    fastmath = {"reassoc", "contract", "nsz"}
    return _compile(
        function,
        fastmath=fastmath,
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
    )


def entry_point(function: Kernel) -> Kernel:
    """A `kernel` that Python calls. It is cached with everything that it calls."""
    compiled: Any = _compile(function, fastmath=False)
    with suppress(RuntimeError):  # No writable cache folder: compile in each process.
        compiled._cache = KernelCache(function)
    return cast(Kernel, compiled)
