"""Threads and processes. OpenCV, OpenVINO and numpy release the GIL, so threads often suffice."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from multiprocessing.context import ForkServerContext, SpawnContext


def get_core_count() -> int:
    """Return the number of cores available to this process, at most `OMP_NUM_THREADS`."""
    available = os.process_cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(available, int(limit))) if limit.isdigit() else available


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int | None = None
) -> Iterator[Result]:
    """Yield `function(item)` in input order, buffering at most two results per thread."""
    thread_count = thread_count or get_core_count()
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, items, buffersize=2 * thread_count)


def get_process_context(preload_module: str) -> SpawnContext | ForkServerContext:
    """Return a start method that is safe in a threaded parent.

    A fork server imports `preload_module` once, instead of once per process. Only the call before
    the server starts has that effect.
    """
    if sys.platform != "linux":
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([preload_module])
    return context


def exit_with_parent() -> None:
    """In a multiprocessing child, exit as soon as the parent does, even after SIGKILL."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def wait_for_parent() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=wait_for_parent, daemon=True).start()
