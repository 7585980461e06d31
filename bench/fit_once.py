"""One job in a fresh process, alone or under torchrun. Prints its time and peak memory as JSON."""

import json
import os
import sys
import threading
import time
from pathlib import Path

import numpy as np
import torch.distributed as dist

from bench.measure import process_megabytes
from bench.steps import NV_NETWORK
from odin_fast import ODIN, LinearODIN, read
from odin_fast.estimators.base import model_and_rows, scores_of
from odin_fast.io import writing

MODELS = {
    "LinearODIN": LinearODIN(5),
    "LinearODIN and transform": LinearODIN(5),
    "ODIN": ODIN(5, random_state=0),
    "ODIN, exact prefixes, one epoch": ODIN(5, epochs=1, prefixes="exact", random_state=0),
    "ODIN, one epoch on all channels": ODIN(
        5, epochs=1, subspace=None, prefixes="sampled", random_state=0
    ),
    "ODIN, NV network, batch 1,920": ODIN(
        5,
        network=NV_NETWORK,
        init="random",
        prefixes="sampled",
        epochs=1,
        batch_size=1920,
        learning_rate=1e-4,
        validation_fraction=0.001,
        random_state=0,
    ),
}


def main(path: str, name: str, where: str) -> None:
    peak = [0.0]

    def watch() -> None:
        while True:
            peak[0] = max(peak[0], process_megabytes("RssAnon"))
            time.sleep(0.02)

    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if ranks > 1:
        dist.init_process_group("gloo")
    values, model = read(path).shard(rank, ranks).values, MODELS[name].set_params(device="cpu")
    values = np.array(values) if where == "memory" else values
    ODIN(1, epochs=1, device="cpu").fit(np.array(values[:200, :20]))  # torch's one-off imports
    threading.Thread(target=watch, daemon=True).start()

    start = time.perf_counter()
    model.fit(values)
    if name.endswith("transform"):
        table = writing.Table("scores", len(values), list(model.get_feature_names_out()), {})
        writing.write(
            Path(path).with_name("scores.npy"), table, scores_of(*model_and_rows(model, values))
        )
    seconds = time.perf_counter() - start
    check = model.prefix_errors_ if isinstance(model, ODIN) else model.explained_variance_
    if rank == 0:
        print(json.dumps({"seconds": seconds, "megabytes": peak[0], "check": check.tolist()}))
    if ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
