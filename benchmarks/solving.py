"""The cost of the edit method's joint solve for 10,000 facts, at a model's width.

The system is synthetic and harder than a real one of keys: each fact has three spellings that read a 2-, a 3- and a
4-gram, and the 2-grams are drawn from a pool that many facts share.
"""

import argparse
import json
import resource
import time

import numpy as np

from benchmarks.passes import pass_seconds
from engraft.llama.info import read_model_info
from engraft.llama.resolve import resolve_model
from engraft.methods.edit.solve import penalty, solve
from engraft.methods.registry import default_config

FACTS, SHARED, SPELLINGS = 10_000, 3000, 3

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    info, rng = read_model_info(resolve_model(parser.parse_args().model)), np.random.default_rng(0)
    sites = default_config(info, "key", 0, "edit").sites
    bigrams, first_long = rng.integers(0, SHARED, FACTS).tolist(), SHARED + FACTS
    active = [
        [bigrams[row // SPELLINGS], SHARED + row // SPELLINGS, first_long + row] for row in range(FACTS * SPELLINGS)
    ]
    penalties = np.repeat([penalty(length, 0) for length in (2, 3, 4)], [SHARED, FACTS, len(active)])
    wanted = (np.repeat(rng.standard_normal((FACTS, info.site_width(s)), np.float32), SPELLINGS, 0) for s in sites)
    started = time.perf_counter()
    changes = [change.astype(np.float16) for change in solve(active, np.full(len(active), 10), wanted, penalties)]
    seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(json.dumps({"seconds": seconds, "passes": seconds / pass_seconds(info.path), "peak_megabytes": peak}))
