"""`odin-fast info`."""

import warnings
from argparse import Namespace

import numpy as np
import torch

import odin_fast
from odin_fast.ops import backend


def run(_: Namespace) -> int:
    print(f"odin_fast {odin_fast.__version__}, torch {torch.__version__}")
    print(
        f"cpu backend: {backend.describe(torch.device('cpu'))}, {torch.get_num_threads()} threads"
    )
    if not torch.cuda.is_available():
        print("cuda backend: none, as torch sees no GPU")
    are_sound = []
    for index in range(torch.cuda.device_count()):
        device, name = torch.device("cuda", index), torch.cuda.get_device_name(index)
        print(f"{device} backend: {backend.describe(device)}, on {name}")
        try:
            are_sound += [_check_kernels(device), _check_stepper(device)]
        except RuntimeError as error:  # such as a full card, which must not hide the others
            print(f"{device} checks: stopped, as {str(error).splitlines()[0]}")
            are_sound.append(False)
    return 0 if all(are_sound) else 1


def _check_kernels(device: torch.device) -> bool:
    faults = backend.faults(device)
    failed = {variant: fault for variant, fault in faults.items() if fault}
    if faults:
        passed = len(faults) - len(failed)
        print(f"{device} kernels: {passed} of {len(faults)} variants agree with their twins")
    for variant, fault in failed.items():
        print(f"  {variant}: {fault}")
    return not failed


def _check_stepper(device: torch.device) -> bool:
    """Any fit checks its first step, so a tiny one serves."""
    rows = np.random.default_rng(0).standard_normal((200, 12), np.float32)
    model = odin_fast.ODIN(
        3, solver="adam", epochs=1, device=str(device), random_state=0, verbose=False
    )
    with warnings.catch_warnings(action="ignore"):  # what they would say is printed
        stepper = model.fit(rows).stepper_
    is_graphed = stepper.startswith("graphed")
    print(
        f"{device} stepper: {'graphed, and agrees with the eager one' if is_graphed else stepper}"
    )
    return is_graphed
