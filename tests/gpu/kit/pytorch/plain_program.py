"""plain.cu, with and without the preload. This needs no PyTorch."""

import os
import subprocess
import tempfile

from nvml import Comparison
from pool import started_pool
from stage import STAGE, stand_in

OUT_OF_MEMORY = 2


def stages(command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as program:
        for line in program.stdout:
            stage, figure = line.split()
            yield stage, float(figure)
            print(file=program.stdin, flush=True)
    assert program.returncode == 0, f"{command} has failed."


with tempfile.TemporaryDirectory() as folder, started_pool():
    program = f"{folder}/plain"
    runtime = stand_in("the CUDA runtime", "static", simulation="shared")
    target = stand_in("the target", "native", simulation="sm_80")
    source = f"{os.environ['KIT']}/plain.cu"
    subprocess.check_call(["nvcc", f"-cudart={runtime}", f"-arch={target}", "-o", program, source])

    bare = dict(stages([program]))
    ours = {}
    for stage, figure in stages(["vrampool", "run", "--preload", "--limit=2g", "--", program]):
        ours[stage] = figure
        if stage == "step":
            comparison = Comparison()
        else:
            comparison.expect_agreement(stage)

print(f"The preload saw {ours['launches']:.2%} of the launches.")
slowdown = ours["step"] / bare["step"] - 1
print(f"2,000 launches take {bare['step'] * 1000:.2f} ms, and {slowdown:+.2%} under the preload.")
assert ours["launches"] == 1
assert (bare["refusal"], ours["refusal"]) == (0, OUT_OF_MEMORY), "The limit did not hold."
print("Step times are judged on a GPU alone.")
assert STAGE != "gpu" or slowdown < 0.02
