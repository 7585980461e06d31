"""Says that it is ready, and at a line of input times a default fit. So several start together."""

import json
import sys
import time

import numpy as np

from odin_fast import ODIN

if __name__ == "__main__":
    x, model = np.load(sys.argv[1]), ODIN(6, random_state=0, device="cpu")
    ODIN(2, epochs=1, device="cpu").fit(x[:200, :20])  # torch's one-off imports
    input("ready\n")
    start = time.perf_counter()
    errors = model.fit(x).prefix_errors_
    print(json.dumps({"seconds": time.perf_counter() - start, "check": errors.tolist()}))
