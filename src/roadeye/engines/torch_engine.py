"""Running a torch network as an engine: eagerly on any device, or from CUDA graphs."""

import threading
from queue import LifoQueue

import numpy as np
import torch
from torch import Tensor, nn

from roadeye.core.console import print_warning

_STREAM_COUNT = 4
_MAX_GRAPHS_PER_STREAM = 4
_MAX_REPLAY_ERROR = 0.01


class TorchEngine:
    """An `Engine` on the device that holds `network`, under autocast to `dtype` if one is given."""

    def __init__(self, network: nn.Module, dtype: torch.dtype | None = None) -> None:
        self._network = network.eval()
        self._dtype = dtype
        self.device = next(network.parameters()).device

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        # torch.tensor copies, so `pixels` may be a read-only memory map.
        return self.run_network(torch.tensor(pixels, device=self.device)).cpu().numpy()

    @torch.no_grad()
    def run_network(self, pixels: Tensor) -> Tensor:
        """Return the float32 output for a batch that is already on `device`."""
        is_enabled = self._dtype is not None
        with torch.autocast(self.device.type, self._dtype, is_enabled, cache_enabled=False):
            return self._network(pixels).float()


class CudaGraphEngine:
    """An `Engine` that replays `eager` from one CUDA graph per input shape and stream.

    A replay is one call in place of hundreds of kernel launches, and concurrent callers overlap on
    separate streams. No input waits for a batch, or affects another input's result.
    """

    def __init__(self, eager: TorchEngine) -> None:
        self._eager = eager
        self._can_capture = True
        self._launch_lock = threading.Lock()  # No other thread may launch work during a capture.
        self._idle_streams = LifoQueue[_Stream]()
        for _ in range(_STREAM_COUNT):
            self._idle_streams.put(_Stream(eager.device))

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        stream = self._idle_streams.get()
        try:
            return self._run_on_stream(stream, pixels)
        finally:
            self._idle_streams.put(stream)

    def _run_on_stream(self, stream: _Stream, pixels: np.ndarray) -> np.ndarray:
        if graph := stream.graphs.get(pixels.shape):
            np.copyto(graph.host_input, pixels)
            with self._launch_lock, torch.cuda.stream(stream.handle):
                graph.handle.replay()
                stream.finished.record()
            stream.finished.synchronize()
            return graph.host_output.copy()
        with self._launch_lock, torch.cuda.stream(stream.handle):
            # The eager call also initialises cuDNN for this shape, which a capture cannot do.
            output = self._eager(pixels)
            if self._can_capture and stream.has_capacity and pixels.shape == stream.last_shape:
                self._capture_graph(stream, pixels, output)
            stream.last_shape = pixels.shape
            return output

    def _capture_graph(self, stream: _Stream, pixels: np.ndarray, output: np.ndarray) -> None:
        try:
            stream.graphs[pixels.shape] = _Graph(self._eager, stream, pixels, output)
        except RuntimeError as error:
            self._can_capture = False
            cause = str(error).partition("\n")[0]
            print_warning(f"CUDA graph capture failed ({cause}). Prediction continues eagerly.")


class _Stream:
    """A CUDA stream and its graphs. They never run concurrently, so they share a memory pool."""

    def __init__(self, device: torch.device) -> None:
        self.handle = torch.cuda.Stream(device)
        self.finished = torch.cuda.Event(blocking=True)  # Waiting threads sleep instead of spin.
        self.memory_pool = torch.cuda.graph_pool_handle()
        self.graphs: dict[tuple[int, ...], _Graph] = {}
        self.last_shape: tuple[int, ...] = ()

    @property
    def has_capacity(self) -> bool:
        return len(self.graphs) < _MAX_GRAPHS_PER_STREAM


class _Graph:
    """The upload, forward pass and download for the shape of `pixels`.

    Raises `RuntimeError` unless a replay on `pixels` reproduces the eager `output`.
    """

    def __init__(
        self, eager: TorchEngine, stream: _Stream, pixels: np.ndarray, output: np.ndarray
    ) -> None:
        pinned_input = torch.tensor(pixels).pin_memory()
        pinned_output = torch.zeros(output.shape, pin_memory=True)
        self.host_input, self.host_output = pinned_input.numpy(), pinned_output.numpy()
        self.handle = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.handle, stream.memory_pool, stream.handle, "thread_local"):
            device_output = eager.run_network(pinned_input.to(eager.device, non_blocking=True))
            pinned_output.copy_(device_output.contiguous(), non_blocking=True)
        self.handle.replay()
        stream.handle.synchronize()
        if not np.allclose(self.host_output, output, _MAX_REPLAY_ERROR, _MAX_REPLAY_ERROR):
            raise RuntimeError("the graph does not reproduce the eager output")
