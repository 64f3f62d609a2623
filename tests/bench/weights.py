"""A second worker's start, with stock from_pretrained and with shared weights."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from machines import BUILD, Daemon, daemon_on, machine, output_of

RUNS = 5
# The shape of TinyLlama. The values matter to neither.
SHAPE = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 22}
SHAPE |= {"num_attention_heads": 32, "num_key_value_heads": 4}


def save_model(folder: str) -> None:
    import torch
    from transformers import AutoModelForCausalLM, LlamaConfig

    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(LlamaConfig(**SHAPE), dtype=torch.bfloat16)
    for parameter in model.to_empty(device="cpu").parameters():
        parameter.data.fill_(1)
    model.save_pretrained(folder)


def work(way: str, folder: str) -> None:
    """Prints its times, and keeps the model until its input ends."""
    began = time.perf_counter()
    import torch
    from transformers import LlamaForCausalLM

    import vrampool.huggingface

    torch.cuda.synchronize()
    called = time.perf_counter()
    if way == "stock":
        model = LlamaForCausalLM.from_pretrained(folder, device_map="cuda", use_kernels=False)
    else:
        model = vrampool.huggingface.from_pretrained(LlamaForCausalLM, folder)
    torch.cuda.synchronize()
    times = {"imports": called - began, "ready": time.perf_counter() - called}
    print(json.dumps(times | {"weights": model.get_memory_footprint()}), flush=True)
    sys.stdin.read()


def in_use(pool: Daemon) -> int:
    show = [BUILD / "bin/vrampool-sim", "show", pool.environment["VRAMPOOL_SIM_DIR"]]
    return json.loads(output_of(show, pool.environment))["gpus"][0]["bytes_in_use"]


def start(pool: Daemon, way: str, folder: str) -> tuple[subprocess.Popen[str], dict[str, float]]:
    runner = [] if way == "stock" else [BUILD / "bin/vrampool", "run", "--"]
    environment = pool.environment | {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    before = in_use(pool)
    worker = subprocess.Popen(
        [*runner, sys.executable, __file__, way, folder],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    assert worker.stdout
    return worker, json.loads(worker.stdout.readline()) | {"added": in_use(pool) - before}


def measure() -> dict[str, Any]:
    """The medians of workers that start by turns, with the files in the page cache."""
    with (
        tempfile.TemporaryDirectory() as folder,
        machine(costs="typical") as box,
        daemon_on(box) as pool,
    ):
        output_of([sys.executable, Path(__file__), "save", folder], box)
        first, filling = start(pool, "shared", folder)
        runs: dict[str, list[dict[str, float]]] = {"stock": [], "shared": []}
        with first:
            for way in [*runs] * RUNS:
                worker, figures = start(pool, way, folder)
                worker.communicate()
                runs[way].append(figures)
    return {"first": filling} | {
        way: {key: statistics.median(each[key] for each in all_) for key in filling}
        for way, all_ in runs.items()
    }


if __name__ == "__main__":
    save_model(sys.argv[2]) if sys.argv[1] == "save" else work(*sys.argv[1:])
