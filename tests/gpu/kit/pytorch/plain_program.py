"""plain.cu, with and without the preload. This needs no PyTorch."""

import tempfile

from nvml import Comparison
from plain import build, stages
from pool import started_pool
from stage import STAGE

OUT_OF_MEMORY = 2


with tempfile.TemporaryDirectory() as folder, started_pool():
    program = build(folder)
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
