"""Replaying a whole training step from one CUDA graph, after a check against the eager step."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from roadeye.core.console import print_warning
from roadeye.training.data_loading import Batch

_WARM_UP_STEPS = 3
# Relative limits. The backward pass is not deterministic on a GPU, so updates differ slightly.
_MAX_LOSS_ERROR, _MAX_UPDATE_ERROR = 0.01, 0.25


class StepEffect(NamedTuple):
    losses: Tensor
    update: Tensor
    """The change of all parameters, flattened."""

    def matches_reference(self, reference: StepEffect) -> bool:
        """Return whether the losses and the update equal those of `reference`, up to rounding."""
        limits = (_MAX_LOSS_ERROR, _MAX_UPDATE_ERROR)
        return all(
            (actual - expected).norm() <= limit * expected.norm()
            for actual, expected, limit in zip(self, reference, limits, strict=True)
        )


def measure_step_effect(run_step: Callable[[], Tensor], state: list[Tensor]) -> StepEffect:
    """Run one step, then restore the tensors in `state` and the random number generators."""
    pairs = [(tensor, tensor.detach().clone()) for tensor in state]
    try:
        with torch.random.fork_rng([state[0].device] if state[0].is_cuda else []):
            losses = run_step().clone()
        changes = [now.detach() - before for now, before in pairs if isinstance(now, nn.Parameter)]
        return StepEffect(losses, torch.cat([change.flatten() for change in changes]))
    finally:
        for tensor, before in pairs:
            tensor.detach().copy_(before)


class GraphedStep:
    """Runs `run_step` eagerly for a few batches, then replays it from a captured graph.

    `list_state` returns every tensor that a step updates. If the step cannot be captured, or the
    graph does not reproduce it, all steps stay eager. Each call overwrites the previous result.
    """

    def __init__(
        self,
        run_step: Callable[[Batch], Tensor],
        list_state: Callable[[], list[Tensor]],
        device: torch.device,
    ) -> None:
        self._run_step, self._list_state = run_step, list_state
        self._stream = torch.cuda.Stream(device)
        self._step_count = 0
        self._inputs: Batch = {}
        self._replay_graph: Callable[[], Tensor] | None = None

    def __call__(self, batch: Batch) -> Tensor:
        if self._step_count == _WARM_UP_STEPS:
            try:
                self._replay_graph = self._capture_graph(batch)
            except RuntimeError as error:
                cause = str(error).partition("\n")[0]
                print_warning(f"CUDA graph capture failed ({cause}). Training continues eagerly.")
        self._step_count += 1
        if self._replay_graph is None:
            return self._run_eagerly(batch)
        for name, tensor in batch.items():
            self._inputs[name].copy_(tensor, non_blocking=True)
        return self._replay_graph()

    def _run_eagerly(self, batch: Batch) -> Tensor:
        """Use the capture stream, because autograd binds each parameter's gradient to a stream."""
        caller_stream = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(caller_stream)
        try:
            with torch.cuda.stream(self._stream):
                return self._run_step(batch)
        finally:
            caller_stream.wait_stream(self._stream)

    def _capture_graph(self, batch: Batch) -> Callable[[], Tensor]:
        """Return a function that replays the step on `_inputs`. The training state is unchanged."""
        self._inputs = {name: tensor.to(self._stream.device) for name, tensor in batch.items()}

        def run_reference() -> Tensor:
            # A synchronising call fails cleanly here; during a capture it would corrupt the stream.
            with _forbid_synchronisation():
                return self._run_eagerly(self._inputs)

        reference = measure_step_effect(run_reference, self._list_state())
        graph = torch.cuda.CUDAGraph()
        # thread_local allows the data loader's thread to pin memory during the capture.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            losses = self._run_step(self._inputs)

        def replay_graph() -> Tensor:
            graph.replay()
            return losses

        if not measure_step_effect(replay_graph, self._list_state()).matches_reference(reference):
            raise RuntimeError("the graph does not reproduce the eager step")
        return replay_graph


@contextmanager
def _forbid_synchronisation() -> Iterator[None]:
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch warns that the mode is a prototype.
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
