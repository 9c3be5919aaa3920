"""Running an exported network on the CPU with OpenVINO."""

import threading
from pathlib import Path

import numpy as np

from roadeye.core.parallel import get_core_count
from roadeye.engines.params import Precision

ONNX_FILE = "model.onnx"
INT8_FILES = ("int8.xml", "int8.bin")

# On first use, OpenVINO's bindings release the GIL inside a C++ static initialiser. A second thread
# that reaches the initialiser blocks while it holds the GIL, which deadlocks both.
_FIRST_CALL_LOCK = threading.Lock()


def get_engine_files(precision: Precision) -> tuple[str, ...]:
    """Return the names of the bundle files that `OpenVinoEngine` reads at `precision`."""
    return INT8_FILES if precision == "int8" else (ONNX_FILE,)


def supports_bf16() -> bool:
    """Return whether this processor has native bf16 instructions."""
    import openvino

    return "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class OpenVinoEngine:
    """An `Engine` for the graph in `directory`. `stream_count` threads can call it in parallel."""

    def __init__(self, directory: Path, precision: Precision, stream_count: int = 1) -> None:
        import openvino

        self._model = openvino.Core().compile_model(
            directory / get_engine_files(precision)[0],
            "CPU",
            {
                # Without the hint, OpenVINO uses bf16 on every processor that supports it.
                "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
                "NUM_STREAMS": stream_count,
                "INFERENCE_NUM_THREADS": max(get_core_count(), stream_count),
                # Kernels are cached per input size. The default, 5,000, grows to gigabytes.
                "CPU_RUNTIME_CACHE_CAPACITY": "256",
                "ENABLE_CPU_PINNING": False,
                "ENABLE_HYPER_THREADING": stream_count > 1,
            },
        )
        self._thread_state = threading.local()
        self._has_run = False

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        if self._has_run:
            return self._run_batch(pixels)
        with _FIRST_CALL_LOCK:
            output = self._run_batch(pixels)
            self._has_run = True
            return output

    def _run_batch(self, pixels: np.ndarray) -> np.ndarray:
        if not hasattr(self._thread_state, "request"):
            self._thread_state.request = self._model.create_infer_request()
        request = self._thread_state.request
        # Exported graphs have a batch size of 1.
        outputs = [request.infer([np.ascontiguousarray(image)[None]])[0] for image in pixels]
        return np.concatenate(outputs) if len(outputs) > 1 else outputs[0]
