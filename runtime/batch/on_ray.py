"""The same job on Ray Data: on the cluster that RAY_ADDRESS names, or else on a private one on this machine."""

import json
import logging
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ssd_deploy.errors import BackendError, require
from ssd_deploy.runtime.backends.onnx_runtime import usable_cores
from ssd_deploy.runtime.batch.job import Job, Key, Row
from ssd_deploy.runtime.counting.counter import Counter

MOST_FILES_IN_A_BLOCK = 16
RESOURCE_STEPS = 10_000  # Ray counts a resource in ten-thousandths


class Worker:
    def __init__(self, job: Job, options: dict[str, Any], done: set[Key], folder: str) -> None:
        os.chdir(folder)  # so that relative paths mean, and print as, what they did for the user
        self.job, self.done, self.counter = job, done, Counter(**options)

    def __call__(self, block: dict[str, Any]) -> dict[str, list[str]]:
        # As JSON both ways: Arrow holds neither ragged rows nor file names that are not UTF-8.
        paths = [Path(json.loads(path)) for path in block["path"]]
        return {"row": [json.dumps(row) for row in self.job.rows(self.counter, paths, self.done)]}


def gpu_share(gpus: float, workers: int) -> float:
    """Each worker's. A share cannot span two GPUs, so three workers on two get a half each, not two thirds."""
    if not gpus:
        return 0
    workers_on_a_gpu = math.ceil(workers / gpus)
    return RESOURCE_STEPS // workers_on_a_gpu / RESOURCE_STEPS


def ray_rows(job: Job, options: dict[str, Any], paths: Sequence[Path], done: set[Key], workers: int) -> Iterator[Row]:
    """`options` are those of `Counter`. Every machine must see the files, and the working folder, at the same paths."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray, data = require("ray", "ray"), require("ray.data", "ray")
    private = {
        "address": "local",
        "_node_ip_address": "127.0.0.1",
        "include_dashboard": False,
        "num_cpus": max(workers, usable_cores()),
    }
    ray.init(**({} if os.environ.get("RAY_ADDRESS") else private), logging_level=logging.ERROR, log_to_driver=False)
    try:
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        context = data.DataContext.get_current()
        context.execution_options.preserve_order, context.enable_progress_bars = True, False
        cores, gpus = (ray.cluster_resources().get(kind, 0) for kind in ("CPU", "GPU"))
        if workers > cores:
            raise BackendError(f"the Ray cluster has {cores:.0f} cores, too few for {workers} workers.")
        largest = max(node["Resources"].get("CPU", 0) for node in ray.nodes())
        threads = int(max(1, min(cores // workers, largest)))
        blocks = max(1, min(len(paths), 4 * workers), len(paths) // MOST_FILES_IN_A_BLOCK)
        rows = data.from_items(
            [{"path": json.dumps(str(path))} for path in paths], override_num_blocks=blocks
        ).map_batches(
            Worker,
            fn_constructor_args=(job, options | {"threads": threads}, done, str(Path.cwd())),
            batch_size=max(1, len(paths) // blocks),  # Ray demands one with GPUs; a larger one would join blocks
            compute=data.ActorPoolStrategy(size=workers),
            num_cpus=1,
            num_gpus=gpu_share(gpus, workers) if options["device"] != "cpu" else 0,
        )
        for block in rows.iter_batches(batch_size=None):
            yield from map(json.loads, block.get("row", []))
    except ray.exceptions.RayError as error:
        raise BackendError(f"a Ray worker failed: {str(error).strip().splitlines()[-1]}") from error
    finally:
        ray.shutdown()
