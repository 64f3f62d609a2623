"""Seeded programs that mix the allocator's features. VRAMPOOL_TEST_SEEDS says how many."""

import collections
import contextlib
import os
import random
import threading

import pytest
import torch
from helpers import CARD, counts, job_options, other_process, outcome, reclaim, same
from pools import MIB, TORCH

SEEDS = int(os.environ.get("VRAMPOOL_TEST_SEEDS", "12"))
STEPS = 150
MARK = 64
MOST_TENSORS = 24


def ends(tensor):
    return tensor[:MARK], tensor[-MARK:]


def read(tensor):
    return [bytes(end.cpu().numpy()).hex() for end in ends(tensor)]


def write(tensor, mark):
    for end in ends(tensor):
        end.copy_(torch.tensor(list(mark), dtype=torch.uint8))


def read_and_write(tensor, mark):
    found = read(tensor)
    write(tensor, mark)
    torch.cuda.synchronize(tensor.device)
    return found


def figures_agree_with_the_snapshot(device):
    """A reclaim or the end of a stream's work can come between the two."""
    before, segments = torch.cuda.memory_stats(device), torch.cuda.memory_snapshot()
    if before != torch.cuda.memory_stats(device):
        return
    sums = collections.Counter()
    for segment in (each for each in segments if each["device"] == device):
        size_class = f"{segment['segment_type']}_pool"
        sums["segment", size_class] += 1
        for block in segment["blocks"]:
            if block["state"] != "inactive":
                sums["active", size_class] += 1
            elif segment["active_size"]:
                sums["inactive_split", size_class] += 1
                sums["inactive_split_bytes", size_class] += block["size"]
    for kind in ("segment", "active", "inactive_split", "inactive_split_bytes"):
        for size_class in ("small_pool", "large_pool"):
            assert before[f"{kind}.{size_class}.current"] == sums[kind, size_class], kind
    assert before["reserved_bytes.all.peak"] >= before["reserved_bytes.all.current"]
    assert before["reserved_bytes.all.current"] >= before["active_bytes.all.current"]


class Program:
    """Each tensor's ends carry a mark, which only a block that is reused too soon can change."""

    def __init__(self, seed, receiver):
        self.random = random.Random(seed)
        self.receiver = receiver
        self.streams = [
            [torch.cuda.default_stream(device), *(torch.cuda.Stream(device) for _ in range(2))]
            for device in (0, 1)
        ]
        # Each with its stream, and the MemPool that must outlive it.
        self.tensors = []
        self.graphs = []
        self.mem_pools = []

    def size(self):
        return int(2 ** self.random.uniform(7, 26))

    def any_stream(self, device=None):
        return self.random.choice(self.streams[self.random.randrange(2) if device is None else 0])

    def make(self, stream, size, mem_pool=None):
        inside = torch.cuda.use_mem_pool(mem_pool) if mem_pool else contextlib.nullcontext()
        with torch.cuda.stream(stream), inside:
            tensor = torch.empty(size, dtype=torch.uint8, device=stream.device)
            write(tensor, self.random.randbytes(MARK))
        self.tensors.append((tensor, stream, mem_pool))

    def some_tensor(self):
        if not self.tensors:
            self.allocate()
        return self.random.choice(self.tensors)[:2]

    def settle(self):
        """Stock PyTorch counts a freed block as requested until it sees its streams done."""
        torch.cuda.synchronize(0)
        torch.empty(1, device=0)
        self.reset_peaks()

    # ---- The steps. Each gives what it has seen.

    def allocate(self):
        self.make(self.any_stream(), self.size())

    def free(self):
        tensor, stream = self.some_tensor()
        self.tensors = [each for each in self.tensors if each[0] is not tensor]
        with torch.cuda.stream(stream):
            return read(tensor)

    def copy_on_another_stream_and_free_at_once(self):
        source, home = self.some_tensor()
        other = self.random.choice(self.streams[source.device.index])
        other.wait_stream(home)
        with torch.cuda.stream(other):
            copy = torch.empty_like(source)
            for to, end in zip(ends(copy), ends(source), strict=True):
                to.copy_(end)
        source.record_stream(other)
        # PyTorch ignores that for a tensor that it has sent.
        if hasattr(source, "sent"):
            other.synchronize()
        self.tensors = [each for each in self.tensors if each[0] is not source]
        self.tensors.append((copy, other, None))
        size = source.nbytes
        del source, end
        self.make(home, size)

    def allocate_in_a_mem_pool(self):
        if len(self.mem_pools) < 3:
            options = {"no_split": self.random.random() < 0.2} if TORCH >= (2, 10) else {}
            self.mem_pools.append(torch.cuda.MemPool(**options))
        self.make(self.any_stream(0), self.size(), self.random.choice(self.mem_pools))

    def drop_a_mem_pool(self):
        if self.mem_pools:
            mem_pool = self.mem_pools.pop(0)
            self.tensors = [each for each in self.tensors if each[2] is not mem_pool]

    def capture(self):
        self.make(self.streams[0][0], self.size())
        source, graph = self.tensors[-1][0], torch.cuda.CUDAGraph()
        shared = self.graphs[-1][0].pool() if self.graphs and self.random.random() < 0.5 else None
        torch.cuda.synchronize(1)
        with torch.cuda.graph(graph, pool=shared):
            passing, result = torch.empty_like(source), torch.empty_like(source)
            for to, via, end in zip(ends(result), ends(passing), ends(source), strict=True):
                to.copy_(via.copy_(end))
            del passing, via
            if self.random.random() < 0.3:
                del self.tensors[0]
        self.graphs = [*self.graphs[-2:], (graph, source, result)]

    def replay(self):
        if not self.graphs:
            return None
        graph, source, result = self.random.choice(self.graphs)
        torch.cuda.synchronize(0)
        graph.replay()
        assert read(result) == read(source)
        return read(result)

    def drop_a_graph_and_keep_its_result(self):
        if self.graphs:
            graph, _, result = self.graphs.pop(0)
            graph.replay()
            torch.cuda.synchronize(0)
            # A graph that shares its pool may write there.
            if all(graph.pool() != other.pool() for other, _, _ in self.graphs):
                self.tensors.append((result, self.streams[0][0], None))

    def churn_in_threads(self):
        def churn(stream, sizes, marks):
            with torch.cuda.stream(stream):
                for size, mark in zip(sizes, marks, strict=True):
                    write(tensor := torch.empty(size, dtype=torch.uint8, device="cuda"), mark)
                    wrong.extend(end for end in read(tensor) if end != mark.hex())
            done.append(stream)

        wrong, done, threads = [], [], []
        for _ in range(3):
            work = [self.size() for _ in range(6)], [self.random.randbytes(MARK) for _ in range(6)]
            threads.append(threading.Thread(target=churn, args=(self.any_stream(), *work)))
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert (wrong, len(done)) == ([], 3)
        self.reset_peaks()

    def send(self):
        tensor, stream = self.some_tensor()
        tensor.sent = True
        with torch.cuda.stream(stream):
            found = self.receiver(read_and_write, tensor, self.random.randbytes(MARK))
            return found, read(tensor)

    def meet_a_fraction(self):
        """Half of what is left fits in any layout, and more than all of it in none."""
        torch.cuda.synchronize(0)
        torch.cuda.empty_cache()
        allowed = torch.cuda.memory_reserved(0) + 256 * MIB
        torch.cuda.set_per_process_memory_fraction(allowed / CARD, 0)
        places = [None, *self.mem_pools]
        too_much = allowed - counts()["requested_bytes.all.current"] + MIB
        results = [
            outcome(self.make, self.any_stream(0), size, self.random.choice(places))
            for size in (too_much, 128 * MIB)
        ]
        assert torch.cuda.memory_reserved(0) <= allowed
        torch.cuda.set_per_process_memory_fraction(1.0, 0)
        del self.tensors[-1]
        return results

    def probe(self):
        return outcome(self.make, self.any_stream(), CARD + self.size())

    def empty_cache(self):
        torch.cuda.empty_cache()

    def be_reclaimed(self):
        reclaim()

    def reset_peaks(self):
        for device in (0, 1):
            torch.cuda.reset_peak_memory_stats(device)

    def step(self):
        common = [self.allocate, self.free, self.copy_on_another_stream_and_free_at_once]
        private = [self.allocate_in_a_mem_pool, self.capture, self.replay]
        private += [self.drop_a_mem_pool, self.drop_a_graph_and_keep_its_result]
        rare = [self.churn_in_threads, self.send, self.meet_a_fraction, self.probe]
        rare += [self.empty_cache, self.be_reclaimed, self.reset_peaks]
        step = self.random.choice(common * 4 + private * 2 + rare)
        step = step if len(self.tensors) < MOST_TENSORS else self.free
        seen = step()
        if step in (self.capture, self.drop_a_graph_and_keep_its_result):
            self.settle()
        return step.__name__, seen


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_program_sees_the_same(seed):
    job_options(wait="0s")
    with other_process() as receiver:
        program = Program(seed, receiver)
        for number in range(STEPS):
            name, seen = program.step()
            same(**{f"step {number}, {name}": [seen, counts(0), counts(1)]})
            figures_agree_with_the_snapshot(number % 2)
        program.graphs.clear()
        while program.tensors:
            same(seen=program.free())
        program.mem_pools.clear()
    torch.cuda.ipc_collect()
    torch.cuda.empty_cache()
    same(counts=[counts(0), counts(1)], reserved=[torch.cuda.memory_reserved(i) for i in (0, 1)])
