"""`python -m benchmarks [NAME]...` runs the named benchmarks, or all of them."""

import sys

import torch

from benchmarks.prediction import time_msr, time_networks, time_predict, time_start_up
from benchmarks.scaling import time_scaling
from benchmarks.surveys import measure_drives, time_surveys
from benchmarks.training import time_epochs
from benchmarks.tuning import time_tuning_overhead
from roadeye.core.parallel import get_core_count

BENCHMARKS = {
    "networks": time_networks,
    "predict": time_predict,
    "msr": time_msr,
    "epochs": time_epochs,
    "start_up": time_start_up,
    "scaling": time_scaling,
    "surveys": time_surveys,
    "drives": measure_drives,
    "tuning_overhead": time_tuning_overhead,
}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(BENCHMARKS):
        sys.exit(f"Choose from: {', '.join(BENCHMARKS)}")
    processor = torch.cpu.get_capabilities()["cpu_name"]
    print(f"{processor}, {get_core_count()} cores; synthetic frames.")
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
