"""Prediction in worker processes that share the parent's engine.

A GPU runs a network in under a millisecond, so decoding and postprocessing set the rate, and their
Python code does not scale over threads. Each worker runs the ordinary `Model`, without torch, and
passes the network's input and output through shared memory.
"""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.queues import SimpleQueue
from typing import Any

import cv2
import numpy as np

from roadeye.core.errors import RoadeyeError
from roadeye.core.parallel import exit_with_parent, get_process_context
from roadeye.engines.base import Engine
from roadeye.inference.bundle import Bundle
from roadeye.inference.model import Model

_BUFFER_BYTES = 2**23

_worker_state: dict[str, Any] = {}
"""In a worker process: its "model" and the "function" to call."""


def map_in_processes[Item, Result](
    model: Model, function: Callable[[Model, Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield `function(model, item)` in order, from `model.thread_count` processes.

    `function`, the items and the results must be picklable.
    """
    context, process_count = get_process_context(__name__), model.thread_count
    memory = context.RawArray("B", process_count * _BUFFER_BYTES)
    parent_ends, worker_ends = zip(*(context.Pipe() for _ in range(process_count)), strict=True)
    free_indices = context.SimpleQueue()
    for index, connection in enumerate(parent_ends):
        free_indices.put(index)
        channel = _Channel(connection, memory, index)
        threading.Thread(target=_serve_requests, args=(model.engine, channel), daemon=True).start()
    arguments = (model.bundle, function, worker_ends, memory, free_indices)
    try:
        with ProcessPoolExecutor(process_count, context, _start_worker, arguments) as pool:
            yield from pool.map(_process_item, items, buffersize=4 * process_count)
    except BrokenProcessPool:
        raise RoadeyeError(
            "A prediction process was killed. If memory ran out, set OMP_NUM_THREADS below "
            f"{process_count} to start fewer."
        ) from None
    finally:
        for connection in worker_ends:
            connection.close()  # Ends the threads in `_serve_requests`.


class _Channel:
    """One end of a pipe, with part `index` of the shared `memory` for array contents."""

    def __init__(self, connection: Connection, memory: Any, index: int) -> None:
        self._connection = connection
        self._buffer = np.frombuffer(memory, np.uint8, _BUFFER_BYTES, index * _BUFFER_BYTES)

    def send_value(self, value: np.ndarray | Exception) -> None:
        """Send an array through the buffer if it fits; pickle any other value."""
        if isinstance(value, np.ndarray) and value.nbytes <= _BUFFER_BYTES:
            np.copyto(np.ndarray(value.shape, value.dtype, self._buffer), value)
            self._connection.send((value.shape, value.dtype.str))
        else:
            self._connection.send(value)

    def receive_array(self) -> np.ndarray:
        """Return the next array, which the next send overwrites, or raise the next exception."""
        message = self._connection.recv()
        if isinstance(message, Exception):
            raise message
        if isinstance(message, np.ndarray):
            return message
        shape, dtype = message
        return np.ndarray(shape, dtype, self._buffer)


def _serve_requests(engine: Engine, channel: _Channel) -> None:
    with suppress(EOFError, OSError):  # The worker has exited.
        while True:
            pixels = channel.receive_array()
            try:
                reply: np.ndarray | Exception = engine(pixels)
            except Exception as error:  # Raised in the worker, and from there in the caller.
                reply = error
            channel.send_value(reply)


def _start_worker(
    bundle: Bundle,
    function: Callable[[Model, Any], Any],
    connections: tuple[Connection, ...],
    memory: Any,
    free_indices: SimpleQueue[int],
) -> None:
    exit_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    cv2.setNumThreads(1)
    index = free_indices.get()
    channel = _Channel(connections[index], memory, index)

    def call_parent_engine(pixels: np.ndarray) -> np.ndarray:
        channel.send_value(pixels)
        return channel.receive_array().copy()

    _worker_state.update(model=Model(bundle, call_parent_engine), function=function)


def _process_item(item: Any) -> Any:
    return _worker_state["function"](_worker_state["model"], item)
