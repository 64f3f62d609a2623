"""What the checks in this folder share. test_models.py runs them in a pool of each backend."""

import gc
import json

import pytest
import torch
import transformers as hf
from models import save_tiny
from pools import BIN, execute
from torch import nn

import vrampool
from vrampool.torch._modules import tensors_of

ON_GPU = vrampool.client().backend == "cuda"
DEVICE = torch.device("cuda:0" if ON_GPU else "cpu")
gpu_only = pytest.mark.skipif(not ON_GPU, reason="it needs the cuda backend")
host_only = pytest.mark.skipif(ON_GPU, reason="the simulation does no arithmetic")
LM = hf.AutoModelForCausalLM


def segments():
    listed = execute([BIN / "vrampool", "segment", "ls", "--json"], None).stdout
    return json.loads(listed)["segments"]


def lies_in(segment, tensor):
    return 0 <= tensor.data_ptr() - segment["address"] < segment["size_bytes"]


def assert_same_tensors(ours, stock):
    def ties(module):
        first = {}
        return {key: first.setdefault(id(each), key) for key, each in tensors_of(module).items()}

    assert ties(ours) == ties(stock)
    assert list(ours.state_dict()) == list(stock.state_dict())
    for key, each in tensors_of(stock).items():
        found = tensors_of(ours)[key]
        assert isinstance(found, nn.Parameter) == isinstance(each, nn.Parameter), key
        assert found.dtype == each.dtype and torch.equal(found.cpu(), each.cpu()), key


@pytest.fixture(autouse=True)
def no_segment_stays():
    yield
    gc.collect()
    for each in segments():
        assert each["clients"] == 0, each["name"]
        vrampool.Segment.remove(each["name"])


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save_tiny("llama", tmp_path_factory.mktemp("llama"), max_shard_size="100KB")
