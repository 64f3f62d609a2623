"""Unchanged PyTorch that is paused, on the simulation."""

import pytest
from pools import MIB, ROOT, started_pool, wait_until

IDLE = ["--pause", "idle"]


@pytest.fixture
def pool(tmp_path):
    (tmp_path / "config").write_text("pause_after = '0s'")
    with started_pool("cuda", "512MiB", flags=["--config", tmp_path / "config"]) as started:
        yield started


def start_notebook(pool, name):
    """It runs each line of its input as a cell."""
    cells = "import sys\nfor cell in sys.stdin: exec(cell); print('done', flush=True)"
    return pool.start("-c", cells, options=["--job", name, *IDLE])


def run_cell(notebook, cell):
    print(cell, file=notebook.stdin, flush=True)
    assert notebook.stdout.readline() == "done\n", notebook.stderr.read()


def test_two_notebooks_that_each_fill_the_gpu_take_it_as_they_are_used(pool):
    with start_notebook(pool, "a") as first, start_notebook(pool, "b") as second:
        for notebook in (first, second):
            run_cell(notebook, "import torch; host = torch.randint(255, (1 << 20,)).byte()")
            run_cell(notebook, "kept = [host.cuda() for _ in range(20)]")
            run_cell(notebook, "large = torch.empty(300 << 20, dtype=torch.uint8, device=0)")
        wait_until(lambda: pool.job("a")["state"] == "paused")
        assert pool.job("a")["paused_bytes"] == 320 * MIB and pool.job("a")["held_bytes"] == 0

        # None of these is a reason to wake.
        run_cell(first, "del kept[10:]; torch.cuda.empty_cache(); torch.cuda.synchronize()")
        run_cell(first, "torch.cuda.mem_get_info(); torch.cuda.memory_stats()")
        assert pool.job("a")["state"] == "paused"

        run_cell(first, "assert all(torch.equal(each.cpu(), host) for each in kept)")
        wait_until(lambda: pool.job("b")["state"] == "paused")
        assert second.communicate("", timeout=60)[1] == "" and second.returncode == 0
        assert pool.job("a")["pauses"]["count"] == 1


def test_graphs_side_streams_a_second_gpu_and_a_sent_tensor_are_whole_after_pauses(pool, tmp_path):
    script = """
import torch, vrampool

def same(tensor, host):
    assert torch.equal(tensor.cpu(), host)

def receive(inbox, outbox):
    tensor = inbox.get()
    while outbox.put(tensor.cpu()) or inbox.get():
        pass

if __name__ == "__main__":
    first, second = torch.rand(2, 1 << 20)
    source, other = first.cuda(), first.to("cuda:1")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = source.clone().clone()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        queued = second.pin_memory().cuda(non_blocking=True)
    spawn = torch.multiprocessing.get_context("spawn")
    inbox, outbox, sent = spawn.Queue(), spawn.Queue(), torch.cat([first] * 8).cuda()
    (child := spawn.Process(target=receive, args=(inbox, outbox))).start()
    inbox.put(sent)
    same(outbox.get()[: 1 << 20], first)

    for host in (first, second):
        source.copy_(host)
        vrampool.pause()
        graph.replay()
        vrampool.pause()
        sent[: 1 << 20].copy_(replayed)
        torch.cuda.synchronize()
        inbox.put(True)
        same(outbox.get()[: 1 << 20], host)
        same(queued, second)
        same(other, first)
    inbox.put(False)
    child.join()
    assert child.exitcode == 0
"""
    (tmp_path / "script.py").write_text(script)
    pool.run(tmp_path / "script.py", options=IDLE)
    assert "paused 4 times" in pool.command("history").stdout


def test_ranks_with_data_loaders_train_on_while_they_are_paused_by_hand(pool):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    trainer = [ROOT / "examples/transformer.py", "--steps=150", "--batch=2", "--layers=1"]
    trainer += ["--width=64", "--longest=64", "--workers=1", "--collectives=gloo"]
    options = ["--job", "ranks", *IDLE]
    with pool.start(*torchrun, *trainer, options=options, GLOO_SOCKET_IFNAME="lo") as job:
        wait_until(lambda: job.poll() is not None or (pool.job("ranks") or {}).get("steps"))
        for _ in range(5):
            pool.command("pause", "ranks")
            assert pool.job("ranks")["held_bytes"] == 0
            pool.command("resume", "ranks")
        output, errors = job.communicate()
    assert job.returncode == 0 and output.count('"losses"') == 2, errors


def test_a_job_that_does_not_allow_it_gets_an_error_with_the_flag(pool):
    done = pool.run("-c", "import vrampool; vrampool.pause()", check=False)
    assert "vrampool run --pause idle" in done.stderr
