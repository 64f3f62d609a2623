"""The memory paths of real libraries, as far as a simulation with no arithmetic goes."""

import os

import pytest
import torch
import transformers
from accelerate import infer_auto_device_map, init_empty_weights
from accelerate.utils import release_memory
from helpers import CARD, POOLED, counts, differ, hold, job_options, other_process, same
from pools import MIB, TORCH
from torch import nn

# Once for all scenarios. Under older releases that starts CUDA, which a fork could then not use.
if TORCH >= (2, 11):
    assert transformers.GPT2LMHeadModel


def is_whole(model, folder):
    stored = transformers.GPT2LMHeadModel.from_pretrained(folder).state_dict()
    return all(torch.equal(each.cpu(), stored[name]) for name, each in model.state_dict().items())


@pytest.fixture
def stored_model(tmp_path):
    """The shape of distilgpt2: 312 MiB."""
    transformers.logging.disable_progress_bar()
    with init_empty_weights():
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))
    model.to_empty(device="cpu").tie_weights()
    for number, parameter in enumerate(model.parameters()):
        nn.init.constant_(parameter, number)
    model.save_pretrained(tmp_path)
    return tmp_path


@pytest.mark.parametrize("device_map", ["cuda", "auto"])
def test_transformers_loads_a_model_under_a_limit_as_under_a_fraction(stored_model, device_map):
    job_options(limit="1g")
    os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    if not POOLED:
        torch.cuda.set_per_process_memory_fraction(1024 * MIB / CARD)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        stored_model, device_map=device_map, use_kernels=False
    )
    assert is_whole(model, stored_model)
    same(device=str(model.device), bytes=counts()["requested_bytes.all.current"])
    del model
    release_memory()
    same(reserved=torch.cuda.memory_reserved())


def places_of_a_large_model():
    with init_empty_weights():
        model = nn.Sequential(*(nn.Linear(8192, 8192, bias=False) for _ in range(16)))
    return list(infer_auto_device_map(model, clean_result=False).values())


def test_accelerate_plans_around_a_neighbour():
    with other_process("neighbour") as neighbour:
        neighbour(hold, 2100)
        same(places=places_of_a_large_model())


def test_accelerate_plans_within_a_limit():
    job_options(limit="1100m")
    differ("Card", places=(places := places_of_a_large_model()))
    assert not POOLED or places == [0] * 3 + [1] * 4 + ["cpu"] * 9


def test_a_server_that_sizes_itself_as_vllm_does_fills_its_share_and_no_more():
    """It measures all that is not its own tensors by the fall in the free figure."""
    job_options(limit="2g")
    with other_process("neighbour") as neighbour:
        neighbour(hold, 1500)
        if not POOLED:
            torch.cuda.set_per_process_memory_fraction(0.5)
        free_at_first, total = torch.cuda.mem_get_info()
        budget = total * (0.9 if POOLED else 0.45)
        assert free_at_first >= budget
        weights = torch.empty(500 * MIB, dtype=torch.uint8, device=0)
        neighbour(hold, 0)
        torch.empty(300 * MIB, dtype=torch.uint8, device=0)
        torch.cuda.empty_cache()
        free, _ = torch.cuda.mem_get_info()
        others = free_at_first - free - torch.cuda.memory_reserved()
        cache = int(budget - torch.cuda.max_memory_allocated() - others)
        same(others=others, cache=cache, weights=weights.nbytes)
        torch.empty(cache + 300 * MIB, dtype=torch.uint8, device=0)


@pytest.mark.filterwarnings("ignore")
def test_lightnings_tuner_finds_the_same_batch_size_beside_a_neighbour(tmp_path):
    from lightning import LightningModule, Trainer
    from lightning.pytorch.plugins.environments import LightningEnvironment
    from lightning.pytorch.tuner import Tuner

    class Module(LightningModule):
        def __init__(self):
            super().__init__()
            self.batch_size, self.weight = 2, nn.Parameter(torch.zeros(8))

        def training_step(self, batch, _index):
            return (self.weight.expand(len(batch), 3 * MIB, 8) * self.weight).sum()

        def train_dataloader(self):
            return torch.utils.data.DataLoader(range(1000), self.batch_size)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    job_options(wait="1s")
    with other_process("neighbour") as neighbour:
        neighbour(hold, 2000)
        options = {"devices": 1, "barebones": True, "plugins": [LightningEnvironment()]}
        tuner = Tuner(Trainer(default_root_dir=tmp_path, **options))
        same(batch_size=(found := tuner.scale_batch_size(Module(), mode="binsearch")))
        assert 4 < found < 16


def test_fsdp_frees_and_gathers_its_shards():
    from torch.distributed.fsdp import fully_shard
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=0, world_size=4, store=FakeStore())
    mesh = torch.distributed.init_device_mesh("cuda", (4,))
    model = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(4)))
    for part in (*model, model):
        fully_shard(part, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        loss = model(torch.empty(512, 1024, device=0)).sum()
        same(after_forward=counts())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        same(after_step=counts())


def test_pygs_loaders_bring_graphs_to_the_gpu():
    geometric = pytest.importorskip("torch_geometric", reason="PyTorch Geometric is missing")
    torch.manual_seed(0)
    graphs = [
        geometric.data.Data(torch.rand(nodes, 32), torch.randint(nodes, (2, 5 * nodes)))
        for nodes in torch.randint(10, 5000, (32,)).tolist()
    ]
    batches = geometric.loader.DataLoader(graphs, batch_size=4, num_workers=2)
    prefetched = geometric.loader.PrefetchLoader(batches, torch.device("cuda"))
    for on_gpu, on_host in zip(prefetched, list(batches), strict=True):
        assert on_gpu.x.is_cuda
        assert torch.equal(on_gpu.x.cpu(), on_host.x)
        assert torch.equal(on_gpu.edge_index.cpu(), on_host.edge_index)
        same(counts=counts())
