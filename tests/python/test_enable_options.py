"""The job that the options of vrampool.torch.enable() go to."""

SCRIPT = """
import os, pytest, vrampool, vrampool.torch
job = vrampool.client().job_name
with pytest.raises(vrampool.Error, match="too late for options"):
    vrampool.torch.enable(limit="64m")
assert "VRAMPOOL_LIMIT" not in os.environ
vrampool.torch.enable()
assert os.environ["VRAMPOOL_JOB"] == job, "its children would be in another job"
"""


def test_options_that_would_be_lost_are_refused_and_children_join_its_job(host_pool):
    host_pool.python("-c", SCRIPT)


SWEEP = """
import json, subprocess, sys, vrampool.torch
from vrampool._paths import PREFIX
vrampool.torch.enable(limit="64m")
job = vrampool.client().job_name
def jobs_under(*options):
    cli = PREFIX / "bin/vrampool"
    status = subprocess.check_output([cli, "run", *options, "--", cli, "status", "--json"])
    return {each["name"]: each["options"] for each in json.loads(status)["jobs"]}
assert jobs_under() == {job: {"limit": "64m"}}
jobs = jobs_under("--priority", "1")
assert jobs.pop(job) == {"limit": "64m"} and list(jobs.values()) == [{"priority": "1"}], jobs
"""


def test_a_run_with_options_under_enable_is_a_job_of_its_own(host_pool):
    host_pool.python("-c", SWEEP)


SPAWN = """
import torch, vrampool.torch
vrampool.torch.enable(limit="64m")
def rank(_):
    torch.ones(1000)
if __name__ == "__main__":
    torch.multiprocessing.spawn(rank)
"""


def test_a_spawned_child_may_give_the_same_options_again(host_pool, tmp_path):
    (tmp_path / "spawn.py").write_text(SPAWN)
    host_pool.python(tmp_path / "spawn.py")
