"""Builds and runs plain.cu."""

import os
import subprocess

from stage import stand_in


def build(folder):
    program = f"{folder}/plain"
    runtime = stand_in("the CUDA runtime", "static", simulation="shared")
    target = stand_in("the target", "native", simulation="sm_80")
    source = f"{os.environ['KIT']}/plain.cu"
    subprocess.check_call(["nvcc", f"-cudart={runtime}", f"-arch={target}", "-o", program, source])
    return program


def stages(command, at_start=lambda pid: None):
    """The name and the figure of each. The program waits meanwhile."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as program:
        at_start(program.pid)
        for line in program.stdout:
            stage, figure = line.split()
            yield stage, float(figure)
            print(file=program.stdin, flush=True)
    assert program.returncode == 0, f"{command} has failed."
