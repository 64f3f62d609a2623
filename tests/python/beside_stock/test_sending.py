"""CUDA tensors sent through torch.multiprocessing."""

import os
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from helpers import (
    POOL,
    POOLED,
    counts,
    differ,
    failures,
    mebibytes,
    other_process,
    outcome,
    own_job,
    same,
    some_bytes,
)
from pools import MIB, wait_until
from raw_driver import outside_the_pool


def reverse_all(tensors):
    """Gives what they held, and writes it back reversed."""
    contents = [tensor.to(1 - tensor.device.index).cpu() for tensor in tensors]
    for tensor, content in zip(tensors, contents, strict=True):
        tensor.copy_(content.flip(0))
    torch.cuda.synchronize(0), torch.cuda.synchronize(1)
    return [content.numpy() for content in contents]


def unpickle_and_reverse(pickled):
    return reverse_all(pickle.loads(pickled))


@pytest.fixture
def receiver():
    with other_process() as call:
        yield call


def test_both_processes_see_the_same_bytes_and_the_sender_gets_them_back(receiver):
    data = [some_bytes(size) for size in (100, 3000, 5 * MIB + 1, 150 * MIB, 7 * MIB)]
    tensors = [each.cuda() for each in data[:3]] + [data[3].cuda(1)]
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        before = mebibytes(2)
        tensors.append(data[4].cuda())
    contents = receiver(reverse_all, tensors)
    for sent, seen, now in zip(data, contents, map(torch.Tensor.cpu, tensors), strict=True):
        assert torch.equal(torch.from_numpy(seen), sent)
        assert torch.equal(now, sent.flip(0))
    del tensors, before
    wait_until(lambda: torch.cuda.ipc_collect() or torch.cuda.memory_allocated() == 0)


def test_a_tensor_that_its_sender_has_dropped_still_arrives(receiver):
    data = some_bytes()
    pickled = bytes(ForkingPickler.dumps([data.cuda()]))
    overwriter = torch.zeros_like(data).cuda()
    assert torch.equal(torch.from_numpy(receiver(unpickle_and_reverse, pickled)[0]), data)
    assert not overwriter.cpu().any()
    del overwriter
    wait_until(lambda: torch.cuda.ipc_collect() or torch.cuda.memory_allocated() == 0)


def test_a_process_outside_the_pool_cannot_receive():
    script = "import pickle, sys; pickle.loads(bytes.fromhex(sys.argv[1]))[0].cpu()"
    tensor = some_bytes().cuda()
    pickled = bytes(ForkingPickler.dumps([tensor])).hex()
    done = POOL.python("-c", script, pickled, check=False, VRAMPOOL_HOOK="")
    differ("Sending", status=done.returncode)
    assert (done.returncode == 0) != POOLED, done.stderr


def test_a_refusal_that_freeing_sent_tensors_mends_is_no_failure_and_no_wait():
    storage = mebibytes(2400).untyped_storage()
    description = storage._share_cuda_()
    # PyTorch keeps it for the receiver, and looks again only when it runs short.
    del storage
    torch.UntypedStorage._release_ipc_counter_cuda(*description[4:6])
    with outside_the_pool(100 * MIB):
        same(result=outcome(mebibytes, 2400), counts=counts())
    if POOLED:
        assert os.getpid() not in [each["pid"] for each in failures()]
        assert own_job()["devices"][0]["waits"] == 0


@pytest.mark.pool_alone
def test_a_ticket_for_memory_that_is_gone_is_refused():
    """For stock PyTorch, CUDA leaves open what happens."""
    storage = mebibytes(50).untyped_storage()
    description = storage._share_cuda_()
    torch.UntypedStorage._release_ipc_counter_cuda(*description[4:6])
    del storage
    torch.cuda.empty_cache()
    with pytest.raises(RuntimeError, match="its sender has freed it or ended"):
        torch.UntypedStorage._new_shared_cuda(*description[:7], False)
