"""`vrampool segment put` and `get`, against the safetensors library itself."""

import json
import struct

import pytest
import torch
from pools import MIB, since_torch
from safetensors.torch import load_file, save, save_file

DTYPES = """bool uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64
complex64 float8_e4m3fn float8_e5m2"""
STATE = {name: torch.arange(15).view(3, 5).to(getattr(torch, name)) for name in DTYPES.split()} | {
    "scalar": torch.tensor(2.5),
    "empty": torch.empty(0, 3),
    'a "kéy"\n': torch.ones(1),
    "large": torch.arange(5 * MIB, dtype=torch.int32),
}
SAVES_IT = """
import sys, torch, vrampool.torch
torch.save(vrampool.torch.shared_state_dict("weights"), sys.argv[1])
"""


def content(state):
    return {
        key: (each.dtype, each.shape, each.cpu().reshape(-1).view(torch.uint8).numpy().tobytes())
        for key, each in state.items()
    }


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def sharded(folder, state=STATE):
    folder.mkdir()
    files = {key: f"model-{i % 3 + 1:05}-of-00003.safetensors" for i, key in enumerate(state)}
    for name in set(files.values()):
        save_file({key: state[key] for key in state if files[key] == name}, folder / name)
    index = json.dumps({"metadata": {}, "weight_map": files}, indent=2).replace("\n", "\r\n")
    (folder / "model.safetensors.index.json").write_text(index)
    return folder


@pytest.fixture
def segment(host_pool):
    def command(verb, *words, check=True):
        return host_pool.command("segment", verb, "weights", *words, check=check)

    yield command
    command("rm", check=False)


def test_a_file_comes_back_byte_for_byte_under_any_name(segment, tmp_path):
    save_file(STATE, tmp_path / "in.SafeTensors", metadata={"note": "kept"})
    assert f"{len(STATE)} tensors" in segment("put", tmp_path / "in.SafeTensors").stdout
    for name in ("out.safetensors", "out.bin", "folder/"):
        segment("get", f"{tmp_path}/{name}")
    original = (tmp_path / "in.SafeTensors").read_bytes()
    for name in ("out.safetensors", "out.bin", "folder/model.safetensors"):
        assert bool((tmp_path / name).read_bytes() == original), name


@pytest.mark.parametrize("given", ["", "model.safetensors.index.json"])
def test_shards_come_back_as_they_were_or_as_one_file(segment, tmp_path, given):
    segment("put", sharded(tmp_path / "in") / given)
    segment("get", tmp_path / "out")
    assert bool(files_in(tmp_path / "out") == files_in(tmp_path / "in"))
    segment("get", tmp_path / "all.safetensors")
    assert bool(content(load_file(tmp_path / "all.safetensors")) == content(STATE))


@pytest.mark.parametrize("backend", ["host", "cuda"])
def test_python_opens_what_was_put(request, tmp_path, backend):
    pool = request.getfixturevalue(f"{backend}_pool")
    pool.command("segment", "put", "weights", sharded(tmp_path / "in"))
    pool.python("-c", SAVES_IT, tmp_path / "state.pt")
    pool.command("segment", "rm", "weights")
    assert bool(content(torch.load(tmp_path / "state.pt", map_location="cpu")) == content(STATE))


def test_what_python_has_stored_is_saved_with_each_tied_key(segment, host_pool, tmp_path):
    script = """
import torch, vrampool.torch
tied = torch.arange(6.0).view(2, 3).T
state = {"odd": torch.ones(3, dtype=bool), "first": tied, "second": tied}
vrampool.torch.shared_state_dict("weights", lambda: state, keep="1h")
"""
    host_pool.python("-c", script)
    segment("get", tmp_path / "out.safetensors")
    tied = torch.arange(6.0).view(2, 3).T.contiguous()
    state = {"odd": torch.ones(3, dtype=bool), "first": tied, "second": tied}
    assert content(load_file(tmp_path / "out.safetensors")) == content(state)


@since_torch(8, "float4")
def test_a_state_that_safetensors_cannot_hold_replaces_no_file(segment, host_pool, tmp_path):
    script = """
import torch, vrampool.torch
state = {"packed": torch.zeros(2, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)}
vrampool.torch.shared_state_dict("weights", lambda: state, keep="1h")
"""
    host_pool.python("-c", script)
    (file := tmp_path / "out.safetensors").write_bytes(GOOD)
    assert "float4_e2m1fn_x2" in segment("get", file, check=False).stderr
    assert file.read_bytes() == GOOD


def with_header(header, data=b""):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(first, end, dtype="F32", shape=(2,)):
    return {"dtype": dtype, "shape": shape, "data_offsets": [first, end]}


GOOD = save({"a": torch.ones(2)})
DAMAGED = {
    "only 0 bytes": b"",
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\n",
    "its header alone": GOOD[:20],
    "take 8 bytes, and 7 follow": GOOD[:-1],
    "take 8 bytes, and 9 follow": GOOD + b"x",
    "not an object": with_header([]),
    "lacks a dtype": with_header({"a": entry(0, 8, shape=[-2])}, bytes(8)),
    "'F4'": with_header({"a": entry(0, 1, "F4")}, bytes(1)),
    "takes 8 bytes and is said": with_header({"a": entry(0, 4)}, bytes(4)),
    "begins at byte 4": with_header({"a": entry(0, 8), "b": entry(4, 12)}, bytes(12)),
    "above the largest": with_header({"a": entry(0, 0, shape=[1 << 32, 1 << 32])}),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_a_damaged_file_is_refused_with_the_cause(segment, tmp_path, cause):
    (tmp_path / "bad.safetensors").write_bytes(DAMAGED[cause])
    done = segment("put", tmp_path / "bad.safetensors", check=False)
    assert done.returncode == 1 and "bad.safetensors" in done.stderr and cause in done.stderr


@pytest.mark.parametrize(
    ("name", "bytes_", "cause"),
    [
        ("model-00002-of-00003.safetensors", None, "No such file"),
        ("model-00002-of-00003.safetensors", save({"x": torch.ones(1)}), "lacks the tensor 'b'"),
        ("model-00002-of-00003.safetensors", GOOD, "has a tensor 'a' too"),
        ("model.safetensors", GOOD, "2 sets of weights"),
        ("model.safetensors.index.json", None, "3 sets of weights"),
        ("model.safetensors.index.json", b'{"weight_map": {"a": "../x"}}', "a file beside it"),
    ],
)
def test_a_folder_that_is_not_one_whole_model_is_refused(segment, tmp_path, name, bytes_, cause):
    folder = sharded(tmp_path / "in", {key: torch.ones(2) for key in "abc"})
    (folder / name).unlink() if bytes_ is None else (folder / name).write_bytes(bytes_)
    assert cause in segment("put", folder, check=False).stderr


def test_a_get_that_cannot_finish_replaces_no_shard(segment, tmp_path):
    segment("put", sharded(tmp_path / "new"))
    old = sharded(tmp_path / "old", {key: torch.ones(2) for key in "abc"})
    before = files_in(old)
    last = old / "model-00003-of-00003.safetensors"
    last.unlink()
    last.symlink_to("/dev/full")
    assert "No space" in segment("get", old, check=False).stderr
    last.unlink()
    assert files_in(old) == {name: each for name, each in before.items() if name != last.name}

    (old / "model.safetensors").write_bytes(GOOD)
    assert "in place of these weights" in segment("get", old, check=False).stderr
