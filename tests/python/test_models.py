"""Shared weights. The folder weights has what needs only one process."""

import concurrent.futures
import json
import urllib.request

import pytest
import torch
from models import REAL, save_tiny
from pools import ROOT, started_pool, wait_until
from transformers import AutoModelForCausalLM

CHECKS = sorted(ROOT.glob("tests/python/weights/*_checks.py"))


@pytest.mark.parametrize("backend", ["host", "cuda"])
def test_models_and_modules(backend):
    with started_pool(backend, "4GiB") as pool:
        python = pool.run if backend == "cuda" else pool.python
        python("-m", "pytest", "-p", "weights.checking", *CHECKS, HF_HUB_OFFLINE=str(int(not REAL)))


CONVERTS_ON_THE_WAY = """
import torch, vrampool.torch
from torch import nn

state = {"weight": torch.rand(4096, 4096).T}
layer = lambda: nn.Linear(4096, 4096, bias=False, dtype=torch.bfloat16)
model = vrampool.torch.shared_module("layer", layer, lambda: state)
assert torch.cuda.max_memory_allocated() == 0
assert torch.equal(model.weight.cpu(), state["weight"].bfloat16())
del model
vrampool.torch.shared_module("again", layer().cuda())
"""


def test_a_model_is_filled_in_a_pool_that_holds_it_only_once():
    with started_pool("cuda", "40MiB", 1) as pool:
        pool.run("-c", CONVERTS_ON_THE_WAY, options=["--wait", "0s"])


def test_a_write_that_no_method_sees_is_explained_when_it_ends_the_program():
    script = """
import ctypes, torch, vrampool.torch
from ctypes import byref, c_void_p

weights = vrampool.torch.shared_state_dict("weights", lambda: {"a": torch.ones(8)})["a"]
cuda, module, kernel = ctypes.CDLL("libcuda.so.1"), c_void_p(), c_void_p()
assert cuda.cuModuleLoadData(byref(module), b"") == 0
assert cuda.cuModuleGetFunction(byref(kernel), module, b"write_pattern") == 0
values = [c_void_p(weights.data_ptr()), ctypes.c_uint32(1)]
arguments = (c_void_p * 2)(*map(ctypes.addressof, values))
cuda.cuLaunchKernel(kernel, 1, 1, 1, 8, 1, 1, 0, None, arguments, None)
torch.cuda.synchronize()
"""
    with started_pool("cuda", gpus=1, strict=False) as pool:
        errors = pool.run("-c", script, check=False).stderr
    assert "illegal memory access" in errors and "shared tensors, which are read-only" in errors


def test_a_new_version_is_swapped_in_under_four_workers_with_no_failed_request(host_pool, tmp_path):
    tokens = [5, 6, 7]
    expected = {}
    for seed, name in enumerate(("v1", "v2")):
        model = AutoModelForCausalLM.from_pretrained(save_tiny("llama", tmp_path / name, seed))
        expected[name] = model(torch.tensor([tokens])).logits[0, -1].topk(5).indices.tolist()
    assert expected["v1"] != expected["v2"]
    (tmp_path / "broken").mkdir()
    serving = {}

    def point_to(name):
        (tmp_path / "next").symlink_to(name)
        (tmp_path / "next").replace(tmp_path / "current")

    def ask(_):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(address, json.dumps(tokens).encode(), timeout=120) as response:
            return json.load(response)

    def all_serve(name):
        for answer in callers.map(ask, range(16)):
            assert answer["likeliest"] == expected[answer["version"]]
            serving[answer["worker"]] = answer["version"]
        return list(serving.values()) == [name] * 4

    def segments():
        return [(each["name"][:2], each["clients"]) for each in host_pool.status()["segments"]]

    point_to("v1")
    example = (ROOT / "examples/model_server.py", tmp_path / "current", "--port=0")
    with host_pool.start(*example) as server, concurrent.futures.ThreadPoolExecutor(8) as callers:
        try:
            address = server.stdout.readline().split()[-1]
            wait_until(lambda: all_serve("v1"))
            assert segments() == [("v1", 4)]
            point_to("broken")
            assert any("goes on with v1" in line for line in server.stderr)
            assert all_serve("v1")
            point_to("v2")
            wait_until(lambda: all_serve("v2") and segments() == [("v1", 0), ("v2", 4)])
        finally:
            server.terminate()
