"""The error, and programs that use it as a probe."""

import os
import re
import threading

import pytest
import torch
from accelerate.utils import find_executable_batch_size
from helpers import (
    POOL,
    POOLED,
    counts,
    differ,
    failures,
    hold,
    job_options,
    mebibytes,
    other_process,
    outcome,
    own_job,
    same,
)
from pools import MIB, TORCH, since_torch, wait_until


@pytest.mark.parametrize("fraction", [1.0, 0.5])
@pytest.mark.parametrize("size", [2500, 2500.3, 1 << 30])
def test_the_error_is_the_one_that_programs_catch_and_read_and_it_passes(size, fraction):
    observed = []
    torch.cuda.set_per_process_memory_fraction(fraction)
    torch._C._cuda_attach_out_of_memory_observer(lambda *figures: observed.append(figures))
    kept = mebibytes(1800)
    with pytest.raises(torch.OutOfMemoryError) as failure:
        mebibytes(size)
    (message,) = failure.value.args
    same(start=re.match(r"CUDA out of memory\. Tried to allocate \w+", message)[0][:40])
    same(card=re.findall(r"GPU 0 has a total capacity of [^ ]+ \w+ of which", message))
    same(own=re.findall(r"Of the allocated memory \S+ \w+ is allocated by PyTorch, and", message))
    # Older releases speak of a fraction of 1 too.
    if fraction < 1 or TORCH >= (2, 10):
        same(allowed=re.findall(r"[^ ]+ \w+ allowed", message))
    same(observed=[(device, total) for device, _, total, _ in observed], counts=counts())
    same(retries=torch.cuda.memory_stats()["num_alloc_retries"])
    del kept, failure
    assert mebibytes(2000).nbytes == 2000 * MIB


def test_an_absurd_size_is_out_of_memory_too():
    with pytest.raises(torch.OutOfMemoryError, match="more than 1EB memory"):
        mebibytes(1 << 42)


def test_a_neighbours_cache_serves_only_in_the_pool():
    with other_process("neighbour") as neighbour:
        neighbour(hold, 3000)
        neighbour(hold, 0)
        differ("Waiting", result=(result := outcome(mebibytes, 2000)))
        assert (result == "done") == POOLED


def test_a_full_gpu_is_waited_for_only_in_the_pool_and_holds_up_no_other_thread():
    def make_room_for_the_waiter():
        if POOLED:
            wait_until(lambda: own_job()["state"] == "waiting")
            mebibytes(100)
            neighbour(hold, 0)

    with other_process("neighbour") as neighbour:
        neighbour(hold, 3000)
        _weights = mebibytes(1)
        (thread := threading.Thread(target=make_room_for_the_waiter)).start()
        differ("Waiting", result=outcome(mebibytes, 2000))
        thread.join()


def test_a_batch_size_finder_waits_once_and_is_no_failure():
    tried, waits = [], []

    @find_executable_batch_size(starting_batch_size=128)
    def train(batch_size):
        tried.append(batch_size)
        if POOLED and len(tried) > 1:
            waits.append(own_job()["devices"][0]["waits"])
        activations = [mebibytes(batch_size) for _ in range(26)]
        del activations

    job_options(wait="1s")
    with other_process("neighbour") as neighbour:
        neighbour(hold, 2000)
        train()
        same(tried=tried)
        if not POOLED:
            return
        assert len(tried) > 4
        assert set(waits) == {own_job()["devices"][0]["waits"]}, "only the first try has waited"
        wait_until(lambda: failures()[-1]["recovered"])
        assert failures()[-1]["refusals"] == len(tried) - 1


def test_probes_leave_the_failures_of_others_on_record():
    if POOLED:
        script = "import torch; torch.empty(1 << 40, device=0)"
        POOL.run("-c", script, options=["--job", "failed"], check=False)
    same(results=list({outcome(mebibytes, 5000 + size) for size in range(300)}))
    if POOLED:
        failed, probing = failures()[-2:]
        assert (failed["job"], probing["pid"], probing["refusals"]) == ("failed", os.getpid(), 300)
        assert "job 'failed'" in POOL.command("why").stdout


@pytest.mark.pool_alone
def test_the_status_of_a_program_tells_whether_its_last_refusal_was_a_failure():
    search = "import contextlib, sys, torch\nfor size in (1 << 40, 1, 1 << 39):\n"
    search += "  with contextlib.suppress(torch.OutOfMemoryError): torch.empty(size, device=0)\n"
    for status in (0, 1):
        job = f"exits-{status}"
        POOL.run("-c", f"{search}sys.exit({status})", options=["--job", job], check=False)
        wait_until(lambda job=job: POOL.job(job) is None)
    assert [each["recovered"] for each in failures()[-2:]] == [True, False]


@pytest.mark.pool_alone
def test_a_program_that_spills_to_the_host_is_no_failure():
    def compute_until_judged():
        sum(range(1_000_000))
        return failures()[-1]["recovered"]

    assert outcome(mebibytes, 5000) != "done"
    wait_until(compute_until_judged, interval=0, patience=25)


@since_torch(8, "use_on_oom")
def test_a_mem_pool_lends_its_free_blocks_before_anything_fails():
    job_options(wait="0s")
    mem_pool = torch.cuda.MemPool(use_on_oom=True)
    with torch.cuda.use_mem_pool(mem_pool):
        address = mebibytes(3000).data_ptr()
    small, large = mebibytes(500), mebibytes(2000)
    same(inside=[0 <= each.data_ptr() - address < 3000 * MIB for each in (small, large)])
    same(more=outcome(mebibytes, 1500), counts=counts())
    del small, large, mem_pool
    same(afterwards=outcome(mebibytes, 3500))


@since_torch(8, "use_on_oom")
def test_a_mem_pool_lends_to_several_threads_and_again_after_record_stream():
    def borrow_often():
        results.update(outcome(mebibytes, 1100) for _ in range(3000))

    job_options(wait="0s")
    mem_pool, results = torch.cuda.MemPool(use_on_oom=True), set()
    with torch.cuda.use_mem_pool(mem_pool):
        mebibytes(3400)
    for _ in range(3):
        mebibytes(2000).record_stream(torch.cuda.Stream())
        torch.cuda.synchronize()
    threads = [threading.Thread(target=borrow_often) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    same(results=list(results), uses=mem_pool.use_count())
