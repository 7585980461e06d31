"""`odin-fast info`."""

from argparse import Namespace

import torch

import odin_fast
from odin_fast.ops import backend


def run(_: Namespace) -> int:
    print(f"odin_fast {odin_fast.__version__}, torch {torch.__version__}")
    print(
        f"cpu backend: {backend.describe(torch.device('cpu'))}, {torch.get_num_threads()} threads"
    )
    for index in range(torch.cuda.device_count()):
        name = backend.describe(torch.device("cuda", index))
        print(f"cuda:{index} backend: {name}, on {torch.cuda.get_device_name(index)}")
    if not torch.cuda.is_available():
        print("cuda backend: none, as torch sees no GPU")
    return 0
