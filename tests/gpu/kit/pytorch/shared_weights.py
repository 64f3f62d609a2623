"""A model's weights in a segment, beside stock from_pretrained."""

import subprocess
import sys
import tempfile
import time

import torch
from pool import started_pool
from stage import DEVICE, MIB, STAGE, expect_computed, has_module, sized, skip

import vrampool.torch

if not has_module("transformers") or not has_module("accelerate"):
    skip("it needs transformers and accelerate")

from transformers import LlamaConfig, LlamaForCausalLM, __version__

from vrampool.huggingface import from_pretrained

if int(__version__.split(".")[0]) < 5:
    skip(f"it needs transformers 5, and this is {__version__}")


def timed(load):
    began = time.perf_counter()
    model = load()
    model.lm_head.weight[0].cpu()
    return model, time.perf_counter() - began


def second_worker(folder):
    torch.empty(1, device=DEVICE)
    shared, sooner = timed(lambda: from_pretrained(LlamaForCausalLM, folder))
    stock, later = timed(
        lambda: LlamaForCausalLM.from_pretrained(folder, use_kernels=False).to(DEVICE)
    )
    size = stock.get_memory_footprint() // MIB
    print(f"{size} MiB are ready in {sooner:.3f} s, and with stock in {later:.3f} s.")
    for ours, theirs in zip(shared.parameters(), stock.parameters(), strict=True):
        assert torch.equal(ours.cpu(), theirs.cpu())
    if STAGE != "simulation":
        tokens = torch.arange(64, device=DEVICE).view(2, 32)
        with torch.no_grad():
            same = torch.equal(shared(tokens).logits, stock(tokens).logits)
        expect_computed(same, "shared weights give stock's logits")


def write():
    weights = vrampool.torch.shared_state_dict("small", lambda: {"a": torch.ones(8)})["a"]
    torch.neg(weights, out=weights)
    torch.cuda.synchronize()


def main():
    with started_pool(), tempfile.TemporaryDirectory() as folder:
        shape = {"hidden_size": sized(2048, 64), "intermediate_size": sized(5632, 96)}
        with torch.device(sized(DEVICE, "cpu")):
            model = LlamaForCausalLM(LlamaConfig(**shape, num_hidden_layers=sized(10, 2)))
        model.bfloat16().save_pretrained(folder)
        _first = from_pretrained(LlamaForCausalLM, folder)
        subprocess.run([sys.executable, __file__, "read", folder], check=True)
        if STAGE == "gpu":
            done = subprocess.run([sys.executable, __file__, "write"], capture_output=True)
            assert b"which are read-only" in done.stderr, done.stderr
            print("A kernel's write to shared weights faults, and is explained.")


{"": main, "read": second_worker, "write": write}["".join(sys.argv[1:2])](*sys.argv[2:])
