"""Each test here is a scenario, which runs twice: with stock PyTorch, and in the pool.

It must pass both times, and what it gives to same() must be equal. docs/testing.md has the rest.
"""

import contextlib

import pytest
from pools import listed_differences
from sides import HERE, started_sides

SIDES = pytest.StashKey()


def contrast(theirs, ours, path):
    if isinstance(theirs, dict) and isinstance(ours, dict) and theirs.keys() == ours.keys():
        for key in theirs:
            yield from contrast(theirs[key], ours[key], f"{path}: {key}")
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        for index, pair in enumerate(zip(theirs, ours, strict=True)):
            yield from contrast(*pair, f"{path}[{index}]")
    elif theirs != ours:
        yield f"{path}: {theirs!r}, {ours!r}"


class Comparison(pytest.Item):
    def __init__(self, *, scenario, **options):
        super().__init__(**options)
        self.pool_alone = scenario.get_closest_marker("pool_alone") is not None

    def runtest(self):
        answers = self.session.stash[SIDES]().run(self.nodeid, self.pool_alone)
        stock, pooled = answers[0], answers[-1]
        for side, answer in (("in the pool", pooled), ("with stock PyTorch", stock)):
            if answer["outcome"] not in ("passed", "skipped"):
                pytest.fail(f"It fails {side}:\n{answer['text']}", pytrace=False)
        if pooled["outcome"] == "skipped":
            pytest.skip(pooled["text"])
        assert stock["outcome"] == "passed", stock["text"]
        for (where, name, theirs), (_, _, ours) in zip(
            stock["notes"], pooled["notes"], strict=True
        ):
            if name is None and ours != theirs:
                unequal = "\n".join(contrast(theirs, ours, where))
                pytest.fail(f"With stock PyTorch, and in the pool:\n{unequal}", pytrace=False)
            if name is not None:
                assert name in listed_differences(), f"docs/pytorch.md lacks {name}"
                assert ours != theirs, f"{where} shows no difference any more"

    def reportinfo(self):
        return self.path, 0, self.name


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(session, config, items):
    if config.pluginmanager.has_plugin("forking"):
        return
    files = {item.path for item in items if item.path.parent == HERE}
    items[:] = [
        Comparison.from_parent(item.parent, name=item.name, scenario=item)
        if item.path in files
        else item
        for item in items
    ]
    stack, started = contextlib.ExitStack(), []
    config.add_cleanup(stack.close)

    def sides():
        if not started:
            started.append(stack.enter_context(started_sides(sorted(files))))
        return started[0]

    session.stash[SIDES] = sides
