"""A pytest plugin that runs tests on request, each in a child of its own.

A child starts CUDA afresh and is a new job, at no cost for importing PyTorch. Requests are test ids
on stdin. Answers are lines of JSON on the fd in $ANSWERS, after one that lists the tests.
With $NO_FORKS the tests share this process, as those must that start CUDA when they are imported.
"""

import json
import multiprocessing
import os
import signal
import sys

import pytest
from _pytest.runner import runtestprotocol

# What the running test has put forward for the comparison.
notes = []


def run(item):
    signal.alarm(int(os.environ["PATIENCE"]))
    reports = runtestprotocol(item, log=False)
    signal.alarm(0)
    worst = next((each for each in reports if not each.passed), reports[-1])
    text = worst.longrepr[2] if isinstance(worst.longrepr, tuple) else worst.longreprtext
    return {"outcome": worst.outcome, "text": text, "notes": notes}


def run_in_child(item, number):
    with os.fdopen(os.memfd_create("answer"), "w+") as answer:
        if (child := os.fork()) == 0:
            try:
                os.environ["VRAMPOOL_JOB"] = f"scenario-{number}"
                print(json.dumps(run(item)), file=answer, flush=True)
            finally:
                os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        answer.seek(0)
        died = {"outcome": "failed", "text": f"It ended with status {status}.", "notes": []}
        return json.loads(answer.read() or "null") or died


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    items = {item.nodeid: item for item in session.items}
    with os.fdopen(int(os.environ["ANSWERS"]), "w") as answers:
        print(json.dumps(list(items)), file=answers, flush=True)
        for number, line in enumerate(sys.stdin):
            item = items[line.strip()]
            answer = run(item) if "NO_FORKS" in os.environ else run_in_child(item, number)
            print(json.dumps(answer), file=answers, flush=True)
    # Python would wait for those that a failed test has left.
    for child in multiprocessing.active_children():
        child.kill()
    return True
