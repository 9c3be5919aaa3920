"""Starting a machine's ranks with torchrun's launcher, and joining them to the process group."""

import logging
import os
import socket
import tempfile
from collections.abc import Callable, Sequence
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path

import psutil
import torch
from torch import distributed
from torch.distributed.elastic.multiprocessing.api import DefaultLogsSpecs, SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

from roadeye.core.errors import RoadeyeError
from roadeye.core.files import write_file_atomically
from roadeye.core.parallel import exit_with_parent, get_core_count
from roadeye.engines.devices import select_device
from roadeye.training.params import TrainParams

_LOOPBACK = "127.0.0.1"
_RENDEZVOUS_TIMEOUT = timedelta(minutes=10)
_PROCESS_GROUP_TIMEOUT = timedelta(hours=2)  # The other ranks wait while rank 0 validates.


def launch_processes(function: Callable[[], None], params: TrainParams, node: int) -> None:
    """Call the picklable `function` in `params.processes` ranks, as the machine numbered `node`."""
    device_count = torch.cuda.device_count()
    if select_device(params.device).type == "cuda" and params.processes > device_count:
        raise RoadeyeError(
            f"train.processes={params.processes} exceeds the CUDA device count ({device_count}). "
            f"Set train.processes to at most {device_count}."
        )
    os.environ["OMP_NUM_THREADS"] = str(max(1, get_core_count() // params.processes))
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # Idle threads must not spin.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "FATAL")
    # torchrun's own store would listen on every interface.
    os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
    logging.getLogger("torch.distributed").setLevel(logging.CRITICAL)
    logging.getLogger("torch.multiprocessing").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as directory:
        config = LaunchConfig(
            min_nodes=1,
            max_nodes=1,
            nproc_per_node=params.processes,
            logs_specs=DefaultLogsSpecs(directory),
            run_id="roadeye",
            rdzv_backend="c10d",
            rdzv_endpoint=str(Path(directory, "rendezvous")),
            rdzv_configs={"store_type": "file"},
            max_restarts=0,
            local_addr=_LOOPBACK,
            start_method="spawn",  # Each rank must load OpenMP under the variables above.
        )
        error_file = Path(directory, "error")
        try:
            elastic_launch(config, _run_rank)(function, params, node, error_file)
        except SignalException:
            raise KeyboardInterrupt from None
        except ChildFailedError as error:
            if error_file.exists():
                raise RoadeyeError(error_file.read_text("utf-8")) from None
            report = error.get_first_failure()[1].message
            cause = (report["message"] if isinstance(report, dict) else report).partition("\n")[0]
            raise RoadeyeError(
                f"A training process stopped ({cause}). Check every node, then run this again."
            ) from None


def choose_listen_address(host: str, resolved_address: str) -> str:
    """Return the address that the store binds, given what `host` resolves to on node 0.

    Debian resolves a machine's own name to 127.0.1.1, which other machines cannot reach. Their
    route to it is unknown, so the result is then "", for all interfaces.
    """
    is_loopback_requested = host in (resolved_address, "localhost")
    if ip_address(resolved_address).is_loopback and not is_loopback_requested:
        return ""
    return resolved_address


def choose_peer_address(store_address: str, rank_addresses: Sequence[str]) -> str:
    """Return the address whose route selects this rank's interface for Gloo.

    It is the store's, unless that is loopback here while some rank is on another machine.
    """
    candidates = (store_address, *rank_addresses)
    return next((one for one in candidates if not ip_address(one).is_loopback), store_address)


def _run_rank(
    function: Callable[[], None], params: TrainParams, node: int, error_file: Path
) -> None:
    exit_with_parent()  # torch relies on SIGINT, which a background job ignores.
    try:
        _join_process_group(params, node, int(os.environ["LOCAL_RANK"]))
        function()
    except (RoadeyeError, OSError) as error:
        # The other ranks then fail with connection errors, which would hide this one.
        write_file_atomically(error_file, str(error))
        raise
    distributed.destroy_process_group()


def _join_process_group(params: TrainParams, node: int, local_rank: int) -> None:
    rank, world_size = node * params.processes + local_rank, params.nodes * params.processes
    endpoint = params.address if params.nodes > 1 else f"{_LOOPBACK}:{os.environ['MASTER_PORT']}"
    host, port_text = str(endpoint).split(":")
    port, listen_descriptor = int(port_text), None
    try:
        store_address = socket.gethostbyname(host)
        own_address = _find_source_address(store_address)
        if rank == 0:
            listen_address = choose_listen_address(host, store_address)
            listen_descriptor = socket.create_server((listen_address, port)).detach()
    except OSError as error:
        raise RoadeyeError(
            f"train.address: cannot use {endpoint} ({error.strerror}). Give node 0's address, "
            "with a free port."
        ) from None
    store = distributed.TCPStore(
        store_address,
        port,
        world_size,
        is_master=rank == 0,
        timeout=_RENDEZVOUS_TIMEOUT,
        master_listen_fd=listen_descriptor,
    )
    store.set(f"address/{rank}", own_address)
    rank_addresses = [store.get(f"address/{index}").decode() for index in range(world_size)]
    # By default Gloo binds the address of the host name, which may be loopback too.
    peer_address = choose_peer_address(store_address, rank_addresses)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", _find_interface_name(peer_address))
    is_cuda = select_device(params.device).type == "cuda"
    if is_cuda:
        torch.cuda.set_device(local_rank)
    distributed.init_process_group(
        "nccl" if is_cuda else "gloo",
        store=store,
        rank=rank,
        world_size=world_size,
        timeout=_PROCESS_GROUP_TIMEOUT,
    )


def _find_source_address(destination: str) -> str:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((destination, 1))  # This selects a route, and sends nothing.
        return probe.getsockname()[0]


def _find_interface_name(destination: str) -> str:
    source_address = _find_source_address(destination)
    return next(
        name
        for name, addresses in psutil.net_if_addrs().items()
        if any(entry.address == source_address for entry in addresses)
    )
