"""Hugging Face's models."""

import concurrent.futures
import os
import shutil

import pytest
import torch
import transformers as hf
from models import MODELS, logits, save_tiny, source_of
from weights.checking import DEVICE, LM, ON_GPU, assert_same_tensors, gpu_only, lies_in, segments

import vrampool
from vrampool.huggingface import from_pretrained
from vrampool.torch._modules import tensors_of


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
