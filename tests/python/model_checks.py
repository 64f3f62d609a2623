"""test_models.py runs these in a pool of each backend. Only the host's does arithmetic."""

import concurrent.futures
import copy
import gc
import io
import json
import os
import shutil

import pytest
import safetensors.torch
import torch
import transformers as hf
from models import MODELS, logits, save_tiny, source_of
from pools import BIN, TORCH, execute
from torch import nn

import vrampool
from vrampool.huggingface import from_pretrained
from vrampool.torch import shared_module, shared_state_dict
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


# ---- Hugging Face's models


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("kind", MODELS)
def test_a_model_is_stocks_to_the_bit_with_one_copy_on_the_ledger(kind, dtype, tmp_path):
    model_class, source = source_of(kind, tmp_path)
    stock = model_class.from_pretrained(source, dtype=dtype)
    filler = from_pretrained(model_class, source, dtype=dtype)
    reader = from_pretrained(model_class, source, dtype=str(dtype).removeprefix("torch."))

    (segment,) = segments()
    size = sum(each.nbytes for each in [*stock.parameters(), *stock.buffers()])
    assert size < segment["size_bytes"] < size + 1024 * len(tensors_of(stock)) + 4096
    assert all(lies_in(segment, each) for each in filler.parameters())
    for model in (filler, reader):
        assert_same_tensors(model, stock)
        assert {each.device for each in tensors_of(model).values()} == {DEVICE}
        assert not model.training and not any(each.requires_grad for each in model.parameters())
        assert model.config.to_dict() == stock.config.to_dict()
        assert model.name_or_path == stock.name_or_path
        if not ON_GPU:
            with torch.no_grad():
                # A CPU's sums over one row depend on how the weights are aligned.
                assert all(torch.equal(logits(model, n), logits(stock, n)) for n in (1, 2))

    reader.save_pretrained(tmp_path / "ours")
    stock.save_pretrained(tmp_path / "stock")
    for file in (tmp_path / "stock").iterdir():
        assert bool((tmp_path / "ours" / file.name).read_bytes() == file.read_bytes()), file.name
    if not ON_GPU and stock.can_generate():
        prompt = {"inputs": torch.tensor([[5, 6, 7]]), "max_new_tokens": 8, "do_sample": False}
        assert torch.equal(reader.generate(**prompt), stock.generate(**prompt))


@gpu_only
@pytest.mark.parametrize("kind", MODELS)
def test_a_model_on_two_gpus_is_one_copy_if_it_is_striped_and_else_one_on_each(kind, tmp_path):
    model_class, source = source_of(kind, tmp_path)
    stock = model_class.from_pretrained(source)
    models = [from_pretrained(model_class, source, device=each, devices="all") for each in (0, 1)]
    assert [each["placement"] for each in segments()] == ["striped"]
    models += [from_pretrained(model_class, source, device_map=each) for each in (0, "cuda:1")]
    alone = [each["devices"] for each in segments() if each["placement"] == "single"]
    assert len({devices[0]["uuid"] for devices in alone}) == len(alone) == 2
    models.append(from_pretrained(model_class, source, devices=[1]))
    for model, index in zip(models, (0, 1, 0, 1, 1), strict=True):
        assert {each.device.index for each in tensors_of(model).values()} == {index}
        assert_same_tensors(model, stock)


def test_other_names_for_the_same_weights_share_them(llama, tmp_path):
    (tmp_path / "link").symlink_to(llama)
    models = [from_pretrained(LM, llama)]
    (llama / "tokenizer.json").write_text("{}")
    models.append(from_pretrained(hf.LlamaForCausalLM, tmp_path / "link", dtype="float32"))
    models.append(from_pretrained(LM, f"{llama}/", attn_implementation="eager", device_map="auto"))
    assert len(segments()) == 1
    assert [each.config._attn_implementation for each in models] == ["sdpa", "sdpa", "eager"]


def test_a_new_version_is_never_served_the_old_weights_though_size_and_time_are_the_same(tmp_path):
    folder = save_tiny("gpt2", tmp_path / "model")
    old = from_pretrained(LM, folder)
    file = folder / "model.safetensors"
    before = file.stat()
    with file.open("r+b") as content:
        content.seek(-1, os.SEEK_END)
        content.write(b"\x41")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    new = from_pretrained(LM, folder)
    assert_same_tensors(new, LM.from_pretrained(folder))
    assert not torch.equal(new.lm_head.weight.cpu(), old.lm_head.weight.cpu())


def test_a_config_that_changes_a_buffer_has_a_segment_of_its_own(llama):
    options = {"rope_parameters": {"rope_type": "default", "rope_theta": 5.0}}
    _first = from_pretrained(LM, llama)
    assert_same_tensors(from_pretrained(LM, llama, **options), LM.from_pretrained(llama, **options))


def test_a_model_of_the_hubs_follows_its_commit(tmp_path):
    repository = tmp_path / "models--lab--tiny"
    (repository / "refs").mkdir(parents=True)
    models = []
    for seed in (1, 2):
        folder = save_tiny("gpt2", repository / "snapshots" / (str(seed) * 40), seed)
        (repository / "refs/main").write_text(folder.name)
        models.append(from_pretrained(LM, "lab/tiny", cache_dir=tmp_path, local_files_only=True))
        assert_same_tensors(models[-1], LM.from_pretrained(folder))
    assert [each["name"].split(":")[:2] for each in segments()] == [["tiny", "float32"]] * 2


def test_files_that_change_while_they_are_loaded_are_not_published(tmp_path, monkeypatch):
    folder = save_tiny("gpt2", tmp_path / "model")
    allocate = vrampool.Segment.allocate

    def then_replace(*arguments):
        allocate(*arguments)
        shutil.move(save_tiny("gpt2", tmp_path / "next", 1) / "model.safetensors", tmp_path / "new")
        (tmp_path / "new").replace(folder / "model.safetensors")

    monkeypatch.setattr(vrampool.Segment, "allocate", then_replace)
    with pytest.raises(vrampool.Error, match="changed while they were loaded") as _kept:
        from_pretrained(LM, folder, keep="1h")
    assert segments() == []


def test_a_config_that_changes_between_the_two_readings_publishes_nothing(tmp_path, monkeypatch):
    config = save_tiny("llama", tmp_path) / "config.json"
    open_segment = vrampool._pretrained.open_segment

    def change_then_open(*arguments):
        config.write_text(config.read_text().replace("10000.0", "5.0"))
        return open_segment(*arguments)

    monkeypatch.setattr(vrampool._pretrained, "open_segment", change_then_open)
    with pytest.raises(vrampool.Error, match="changed while"):
        from_pretrained(LM, tmp_path, keep="1h")
    assert segments() == []


def test_threads_load_models_of_several_dtypes_at_once(llama):
    dtypes = [torch.float32, torch.bfloat16] * 6
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        models = list(threads.map(lambda each: from_pretrained(LM, llama, dtype=each), dtypes))
    for model, dtype in zip(models, dtypes, strict=True):
        assert_same_tensors(model, LM.from_pretrained(llama, dtype=dtype))


def test_a_head_that_the_files_lack_is_each_processs_own_to_train(llama):
    model = from_pretrained(hf.AutoModelForSequenceClassification, llama, num_labels=3)
    assert [key for key, each in model.named_parameters() if each.requires_grad] == ["score.weight"]
    assert not lies_in(segments()[0], model.score.weight)
    # As Trainer loads its best checkpoint, whose other weights are the shared ones.
    trained = {key: each.cpu().clone() for key, each in model.state_dict().items()}
    trained["score.weight"] += 1
    model.load_state_dict(trained)
    assert torch.equal(model.score.weight.cpu(), trained["score.weight"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"device_map": {"model": 0, "lm_head": 1}}, "over 2 devices"),
        ({"device_map": "balanced"}, "balanced"),
        ({"device_map": 1, "device": 0}, "only one of"),
        ({"quantization_config": {}}, "quantization_config"),
        ({"keep": "soon"}, "keep"),
    ],
)
def test_what_cannot_be_shared_is_refused_by_name(llama, options, cause):
    with pytest.raises(vrampool.Error, match=cause):
        from_pretrained(LM, llama, **options)


# ---- Any module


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


# ---- Storages, and writes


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
