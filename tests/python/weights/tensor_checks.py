"""The storage of a shared tensor, reads of it, and writes."""

import copy
import io

import pytest
import safetensors.torch
import torch
from pools import TORCH
from torch import nn
from weights.checking import LM, ON_GPU, assert_same_tensors, host_only

from vrampool.huggingface import from_pretrained
from vrampool.torch import shared_module, shared_state_dict


def test_each_tensor_has_a_storage_of_its_own(tmp_path):
    def build():
        return nn.Sequential(nn.Linear(512, 512), nn.LayerNorm(8), nn.LayerNorm(8).bfloat16())

    stock = build()
    for state in (
        shared_state_dict("state", stock.state_dict),
        (model := shared_module("net", copy.deepcopy(stock))).state_dict(),
    ):
        small = {key: each for key, each in state.items() if not key.startswith("0.")}
        torch.save(small, file := io.BytesIO())
        assert file.tell() < 4096
        file.seek(0)
        assert {type(each) for each in torch.load(file).values()} == {torch.Tensor}
    safetensors.torch.save_model(model, tmp_path / "net.safetensors")
    safetensors.torch.load_model(again := build(), tmp_path / "net.safetensors")
    assert_same_tensors(again, stock)


def step_of(optimizer, layer, **options):
    layer.requires_grad_(True).weight.grad = torch.ones_like(layer.weight)
    optimizer(layer.parameters(), lr=0.1, **options).step()


def merge_into(layer):
    layer.weight.data += 1


WRITES = {
    "method": lambda layer: layer.weight.mul_(2),
    "operator on data": merge_into,
    "item": lambda layer: layer.weight.__setitem__(0, 1.0),
    "view": lambda layer: layer.weight.detach()[1:].T.zero_(),
    "split": lambda layer: layer.weight.split(2, 1)[1].zero_(),
    "row": lambda layer: next(iter(layer.weight)).zero_(),
    "init": lambda layer: layer.reset_parameters(),
    "load": lambda layer: layer.load_state_dict(nn.Linear(4, 4).state_dict()),
    "state_dict": lambda layer: layer.state_dict()["bias"].fill_(1),
    "SGD": lambda layer: step_of(torch.optim.SGD, layer, foreach=True),
    "Adam": lambda layer: step_of(torch.optim.Adam, layer, fused=True),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_is_refused_with_the_cause_and_works_on_a_copy(write):
    layer = shared_module("net", copy.deepcopy(stock := nn.Linear(4, 4)))
    by_hand = nn.Linear(4, 4, device="meta")
    by_hand.load_state_dict(shared_state_dict("state", stock.state_dict), assign=True)
    for each in (layer, by_hand):
        with torch.no_grad(), pytest.raises(Exception, match=r"shared and read-only.*LoRA"):
            WRITES[write](each)
        assert_same_tensors(each, stock)
    if not ON_GPU:
        for own in (copy.deepcopy(layer), layer.double().float()):
            with torch.no_grad():
                WRITES[write](own)
            assert any(map(lambda a, b: (a != b).any(), own.parameters(), stock.parameters()))


@host_only
def test_a_shared_tensor_is_read_as_a_plain_one_is():
    plain = torch.rand(3, 3)
    tensor = shared_state_dict("state", lambda: {"a": plain})["a"]
    for read in (
        lambda each: torch.func.grad(lambda x: (x @ each.T).sum())(plain).tolist(),
        lambda each: TORCH < (2, 11) or torch.vmap(lambda at: each[at])(torch.arange(3)).tolist(),
        lambda each: f"{each[0, 0]:.2f} {each}",
        lambda each: each.numpy().tolist(),
    ):
        assert read(tensor) == read(plain)
    assert not tensor.numpy().flags.writeable


@host_only
def test_lora_trains_on_top_of_shared_weights_as_on_stocks(llama):
    import peft

    def losses(model):
        torch.manual_seed(0)
        model = peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj", "v_proj"]))
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
        tokens = torch.randint(300, (4, 12))
        for _ in range(4):
            (loss := model(tokens, labels=tokens).loss).backward()
            optimizer.step()
            optimizer.zero_grad()
            yield loss.item()

    ours = list(losses(from_pretrained(LM, llama)))
    assert ours == list(losses(LM.from_pretrained(llama))) and ours[-1] < ours[0]


@host_only
@pytest.mark.skipif(TORCH < (2, 11), reason="older releases cannot trace a shared weight")
def test_a_shared_model_compiles_to_one_graph_and_exports():
    class Attention(nn.Linear):
        def forward(self, x):
            x = super().forward(x) @ self.weight.T + self.weight[0]
            return x + self.bias.view(1, -1) + self.table[:4]

    inputs, stock = torch.rand(2, 4), Attention(4, 4)
    stock.register_buffer("table", torch.rand(1 << 15))
    model = shared_module("net", copy.deepcopy(stock))
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    exported = torch.export.export(model, (inputs,)).module()
    for each in (compiled, exported):
        assert torch.equal(each(inputs), stock(inputs))
