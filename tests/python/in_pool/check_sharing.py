"""CUDA tensors sent through torch.multiprocessing."""

import json

import pytest
import torch
from helpers import POOL, mebibytes, some_bytes
from pools import MIB, PATIENCE, wait_until


def reverse_all(pipe):
    """Answers each list of tensors with what they held, and then writes it back reversed."""
    while True:
        try:
            tensors = pipe.recv()
        except EOFError:
            return
        contents = [tensor.to(1 - tensor.device.index).cpu() for tensor in tensors]
        for tensor, content in zip(tensors, contents, strict=True):
            tensor.copy_(content.flip(0))
        tensor = tensors = None
        pipe.send([content.numpy() for content in contents])


@pytest.fixture(scope="module")
def pipe():
    context = torch.multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=reverse_all, args=(theirs,))
    child.start()
    theirs.close()
    yield ours
    ours.close()
    child.join(PATIENCE)
    assert child.exitcode == 0


def test_both_processes_see_the_same_bytes_and_the_sender_gets_them_back(pipe):
    data = [some_bytes(size) for size in (100, 3000, 5 * MIB + 1, 150 * MIB, 7 * MIB)]
    tensors = [each.cuda() for each in data[:3]] + [data[3].cuda(1)]
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        before = mebibytes(2)
        tensors.append(data[4].cuda())
    pipe.send(tensors)
    for sent, seen, now in zip(data, pipe.recv(), map(torch.Tensor.cpu, tensors), strict=True):
        assert torch.equal(torch.from_numpy(seen), sent)
        assert torch.equal(now, sent.flip(0))
    del tensors, before
    wait_until(lambda: torch.cuda.ipc_collect() or torch.cuda.memory_allocated() == 0)


def test_a_tensor_that_its_sender_drops_at_once_still_arrives(pipe):
    data = some_bytes()
    pipe.send([data.cuda()])
    overwriter = torch.zeros_like(data).cuda()
    assert torch.equal(torch.from_numpy(pipe.recv()[0]), data)
    assert not overwriter.cpu().any()
    del overwriter
    wait_until(lambda: torch.cuda.ipc_collect() or torch.cuda.memory_allocated() == 0)


def test_a_refusal_that_freeing_sent_tensors_mends_is_no_failure():
    def failures():
        return json.loads(POOL.command("why", "--json").stdout)["failures"]

    storage = mebibytes(600).untyped_storage()
    description = storage._share_cuda_()
    # PyTorch keeps it for the receiver, and looks again only when it runs short.
    del storage
    torch.UntypedStorage._release_ipc_counter_cuda(*description[4:6])
    before, retries = failures(), torch.cuda.memory_stats()["num_alloc_retries"]
    mebibytes(600)
    assert torch.cuda.memory_stats()["num_alloc_retries"] == retries + 1
    assert failures() == before


def test_a_ticket_for_memory_that_is_gone_is_refused():
    storage = mebibytes(50).untyped_storage()
    description = storage._share_cuda_()
    torch.UntypedStorage._release_ipc_counter_cuda(*description[4:6])
    del storage
    torch.cuda.empty_cache()
    with pytest.raises(RuntimeError, match="its sender has freed it or ended"):
        torch.UntypedStorage._new_shared_cuda(*description[:7], False)
