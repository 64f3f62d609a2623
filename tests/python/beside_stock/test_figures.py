"""Statistics, snapshots and the profiler."""

import json
import os
import pickle

import pytest
import torch
from helpers import POOL, POOLED, counts, differ, mebibytes, on_the_ledger, reclaim, same
from pools import ALLOC_CONF, MIB, TORCH, since_torch
from torch.cuda import _memory_viz

import vrampool


def test_the_statistics_of_blocks_are_those_of_expandable_segments():
    os.environ[ALLOC_CONF] = "expandable_segments:True"
    kept = [mebibytes(size) for size in (0.001, 0.5, 1, 12, 0, 30, 11.5, 1.0001)]
    del kept[1], kept[2]
    kept.append(torch.empty(3, device=0))
    stats = torch.cuda.memory_stats()
    of_layout = ("segment.", "inactive_split", "reserved_bytes.", "num_device_")
    same(keys=list(stats), **{key: stats[key] for key in stats if not key.startswith(of_layout)})


def test_only_the_pool_gives_its_cache_to_a_neighbour():
    mebibytes(300)
    reclaim()
    differ("Layout", reserved=torch.cuda.memory_reserved())


@pytest.mark.parametrize(
    "module",
    [torch.cuda, pytest.param(torch.accelerator, marks=since_torch(9, "Its memory_stats"))],
)
def test_peaks_last_until_they_are_reset(module):
    kept = mebibytes(10)
    mebibytes(200)
    module.empty_cache()
    same(allocated=module.memory_allocated(), peak=module.max_memory_allocated())
    assert module.max_memory_reserved() >= 210 * MIB > 20 * MIB >= module.memory_reserved()
    module.reset_peak_memory_stats()
    assert module.max_memory_allocated() == kept.nbytes
    assert module.max_memory_reserved() == module.memory_reserved()
    module.reset_accumulated_memory_stats()
    same(counts=counts())


def test_each_device_has_its_own_figures_and_no_other_librarys_blocks():
    if POOLED:
        vrampool.client().malloc(MIB)
    kept = [mebibytes(64, device=1), *(mebibytes(0.001, device=i % 2) for i in range(2000))]
    lines = torch.cuda.memory_summary(1).splitlines()
    same(counts=[counts(0), counts(1)], summary=[line for line in lines if "Allocated m" in line])
    del kept
    same(counts=[counts(0), counts(1)])


def test_empty_cache_gives_everything_back():
    mebibytes(300)
    assert on_the_ledger() >= 300 * MIB
    torch.cuda.empty_cache()
    assert on_the_ledger() == torch.cuda.memory_reserved() == 0


def replay_backwards(snapshot):
    """As PyTorch's viewer does. Every block must lie in mapped memory throughout."""
    granules = lambda start, size: set(range(start >> 21, (start + size - 1 >> 21) + 1))  # noqa: E731
    mapped = set()
    for segment in snapshot["segments"]:
        mapped |= granules(segment["address"], segment["total_size"])
    for entry in reversed(snapshot["device_traces"][0]):
        span = granules(entry.get("addr", 0), entry["size"])
        if entry["action"] in ("segment_map", "segment_alloc"):
            assert span <= mapped
            mapped -= span
        elif entry["action"] in ("segment_unmap", "segment_free"):
            assert not span & mapped
            mapped |= span
        elif entry["action"] in ("alloc", "free_requested"):
            assert span <= mapped
    return mapped


def record_history():
    annotations = {"global_record_annotations": True} if TORCH >= (2, 9) else {}
    torch.cuda.memory._record_memory_history(stacks="python", **annotations)


def test_a_snapshot_has_blocks_stacks_and_a_history_that_the_viewer_opens(tmp_path):
    record_history()
    kept = [mebibytes(0.01), mebibytes(50), mebibytes(30)]
    del kept[1]
    torch.cuda.empty_cache()
    kept.append(mebibytes(70))
    with pytest.raises(torch.OutOfMemoryError):
        mebibytes(5000)
    torch.cuda.memory._dump_snapshot(str(tmp_path / "snapshot"))
    snapshot = pickle.loads((tmp_path / "snapshot").read_bytes())

    blocks = [block for segment in snapshot["segments"] for block in segment["blocks"]]
    live = {block["address"]: block for block in blocks if block["state"] == "active_allocated"}
    assert {key: block["requested_size"] for key, block in live.items()} == {
        tensor.data_ptr(): tensor.nbytes for tensor in kept
    }
    assert all(block["frames"][0]["name"] == "mebibytes" for block in live.values())
    assert sum(block["size"] for block in blocks) == torch.cuda.memory_reserved()
    trace = [each for each in snapshot["device_traces"][0] if "segment" not in each["action"]]
    same(trace=[(each["action"], each["size"], sorted(each)) for each in trace])
    same(keys=[sorted(each) for each in (snapshot, snapshot["segments"][0], blocks[0])])
    assert replay_backwards(snapshot) == set()
    assert "MemoryViz.js" in _memory_viz.trace_plot(snapshot)
    assert "total_allocated: 100.0MiB" in _memory_viz.segsum(snapshot)
    assert "del " in _memory_viz.trace(snapshot)


@pytest.mark.parametrize("context", ["state", "alloc", "all"])
def test_the_history_says_who_grew_the_cache_and_who_emptied_it(context):
    torch.cuda.memory._record_memory_history(context=context, stacks="python")
    mebibytes(50)
    torch.cuda.empty_cache()
    trace = torch.cuda.memory._snapshot()["device_traces"][0]
    callers = [[frame["name"] for frame in each.get("frames", [])[:1]] for each in trace]
    same(before_the_unmap=callers[:-1])
    assert (callers[-1] == ["empty_cache"]) == (context == "all")


def test_a_snapshot_becomes_a_trace(tmp_path):
    record_history()
    weights = torch.nn.Parameter(torch.empty(MIB, device=0))
    optimizer = torch.optim.SGD([weights])
    for size in (20, 60, 40):
        mebibytes(size)
        optimizer.step()
    torch.cuda.memory._dump_snapshot(str(tmp_path / "snapshot"))
    POOL.python("-m", "vrampool.snapshot_to_trace", tmp_path / "snapshot", tmp_path / "trace")
    same(trace=(lines := (tmp_path / "trace").read_text().splitlines())[1:])
    assert lines.count("s") == 3
    if POOLED:
        replayed = POOL.command("replay", tmp_path / "trace", "--json", VRAMPOOL_JOB="")
        assert json.loads(replayed.stdout)["peak_live_bytes"] == 64 * MIB


def test_the_profiler_sees_allocations():
    torch.cuda.init()
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        kept = mebibytes(8)
    assert sum(event.self_device_memory_usage for event in profile.events()) == kept.nbytes
