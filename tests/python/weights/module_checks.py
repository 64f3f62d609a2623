"""Any module."""

import copy

import pytest
import safetensors.torch
import torch
import transformers as hf
from pools import BIN, execute
from torch import nn
from weights.checking import DEVICE, LM, ON_GPU, assert_same_tensors, lies_in, segments

import vrampool
from vrampool.huggingface import from_pretrained
from vrampool.torch import shared_module, shared_state_dict
from vrampool.torch._modules import tensors_of


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 16)
        self.capped = nn.Embedding(50, 16, max_norm=0.5)
        self.recurrent = nn.GRU(16, 16)
        self.norm = nn.BatchNorm1d(16)
        self.attention = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
        self.head = nn.Linear(16, 50, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("scale", 1 + torch.arange(16) / 16, persistent=False)
        self.register_buffer("table", torch.rand(1 << 15))

    def forward(self, tokens):
        hidden = self.recurrent(self.embedding(tokens) + self.capped(tokens))[0]
        hidden = self.norm(hidden) * self.scale + self.table[:16]
        return self.head(self.attention(hidden[None]))


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)
    safetensors.torch.save_model(stock := Net(), tmp_path / "net.safetensors")
    return stock, lambda: safetensors.torch.load_file(tmp_path / "net.safetensors")


def test_a_module_is_filled_once_from_a_file_that_lacks_its_tied_key(net):
    stock, load = net
    assert len(load()) == len(stock.state_dict()) - 1
    models = [shared_module("net", Net, load), shared_module("net", Net, pytest.fail)]
    models += [shared_module("net", Net), shared_module("net", Net())]
    (segment,) = segments()
    own = {key for key, each in tensors_of(models[0]).items() if not lies_in(segment, each)}
    assert own == {"capped.weight", "scale", *(f"norm.{key}" for key in stock.norm._buffers)}
    for model in models:
        assert_same_tensors(model, stock)
        assert {each.device for each in tensors_of(model).values()} == {DEVICE}
    if not ON_GPU:
        tokens = torch.arange(8)
        for mode in (nn.Module.train, nn.Module.eval):
            with torch.no_grad():
                assert torch.equal(mode(models[1])(tokens), mode(stock)(tokens))


def test_a_module_that_is_given_fills_the_segment_and_lets_go_of_its_own_weights(net):
    stock, _ = net
    model = copy.deepcopy(stock).to(DEVICE)
    assert shared_module("net", model) is model
    assert_same_tensors(model, stock)
    assert lies_in(segments()[0], model.head.weight)
    assert not ON_GPU or torch.cuda.memory_allocated() < stock.table.nbytes


def test_a_module_takes_what_the_command_has_put(net, tmp_path):
    execute([BIN / "vrampool", "segment", "put", "net", tmp_path / "net.safetensors"], None)
    model = shared_module("net", Net)
    assert_same_tensors(model, net[0])


def test_the_file_is_converted_to_the_modules_dtype_and_another_dtype_is_refused(net):
    stock, load = net
    model = shared_module("net", lambda: Net().bfloat16(), load)
    assert_same_tensors(model, stock.bfloat16())
    with pytest.raises(vrampool.Error, match=r"torch\.bfloat16, and the module in torch\.float32"):
        shared_module("net", Net, load)


def test_a_module_that_would_be_left_incomplete_is_refused_and_nothing_is_published(net):
    _, load = net
    with torch.device("meta"):
        hollow = Net()
    with pytest.raises(vrampool.Error, match="'scale' on the meta device"):
        shared_module("net", hollow, load, keep="1h")
    other = {key.replace("table", "chair"): each for key, each in load().items()}
    with pytest.raises(vrampool.Error, match="lacks 'table', and has 'chair'"):
        shared_module("net", Net, lambda: other, keep="1h")
    assert segments() == []


class Aliased(nn.Module):
    def __init__(self, derive=None):
        super().__init__()
        self.weight = early = nn.Parameter(torch.rand(2, 2))
        self.others = [early, self.weight if derive is None else derive(self.weight)]


def test_a_modules_other_references_to_a_parameter_follow_it_or_are_refused():
    state = {"weight": torch.ones(2, 2)}
    for is_built in (False, True):
        model = shared_module("net", Aliased() if is_built else Aliased, lambda: state)
        assert all(each is model.weight for each in model.others)
        assert lies_in(segments()[0], model.weight)
        del model
    with pytest.raises(vrampool.Error, match="'others' on the meta device"):
        shared_module("net", lambda: Aliased(torch.detach), lambda: state)


def test_weights_that_no_loader_gave_are_no_cache():
    shared_module("net", nn.Linear(2, 2), keep="1h")
    assert [each["reloadable"] for each in segments()] == [False]


def test_a_module_does_not_fill_in_for_a_filler_that_is_late():
    with vrampool.Segment("net", create=True), pytest.raises(vrampool.Error, match="`wait`"):
        shared_module("net", nn.Linear(2, 2), wait="0s")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: shared_module(nn.Linear(2, 2), "net"), "a name, a module"),
        (lambda: shared_module("net", Net, {}), "a function that returns"),
        (lambda: shared_module("net", nn.Linear(2, 2), dtype="float16"), "Convert the module"),
        pytest.param(
            lambda: shared_module("net", torch.jit.script(nn.Linear(2, 2))),
            "before scripting",
            marks=pytest.mark.skipif(
                not hasattr(torch.jit, "script"), reason="this PyTorch cannot script a module"
            ),
        ),
        (lambda: from_pretrained("tiny", LM), "a model's class"),
        (lambda: from_pretrained(hf.AutoTokenizer, "tiny"), "a model's class"),
    ],
)
def test_a_mistaken_call_is_told_what_to_give(call, cause):
    with pytest.raises(vrampool.Error, match=cause):
        call()


def test_what_a_loader_has_filled_is_a_cache_unless_it_is_written_or_said_not_to_be():
    def load():
        return {"a": torch.ones(1)}

    kept = [
        shared_state_dict("a", load, keep="1h"),
        shared_state_dict("b", load, keep="1h", access="write"),
        shared_state_dict("c", load, keep="1h", reloadable=False),
    ]
    kept[1]["a"].copy_(torch.zeros(1))
    assert [each["reloadable"] for each in segments()[:3]] == [True, False, False]
