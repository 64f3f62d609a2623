"""Puts PyTorch in the pool when it is imported. `vrampool run` adds this folder to PYTHONPATH.

Every Python under the command runs this file, whatever its version and whether or not it has the
vrampool package. So it needs only the standard library, and is light until torch is imported.
"""

import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType
from typing import Any

# Those for which the vrampool package has a tested adapter.
OLDEST_TORCH = (2, 6)
NEWEST_TORCH = (2, 16)


def is_preloaded() -> bool:
    return "libvrampool-preload.so" in os.environ.get("LD_PRELOAD", "")


def is_unknown_torch() -> bool:
    """Whether the installed PyTorch is older or newer than those. It is not imported for this."""
    spec = importlib.machinery.PathFinder.find_spec("torch")
    if spec is None or spec.origin is None:
        return False
    try:
        with open(spec.origin.replace("__init__.py", "version.py")) as lines:  # noqa: PTH123
            line = next(line for line in lines if line.startswith("__version__"))
        major, minor = line.partition("=")[2].strip(" '\"").split(".")[:2]
        return not OLDEST_TORCH <= (int(major), int(minor)) <= NEWEST_TORCH
    except (OSError, StopIteration, ValueError):
        return False


def start_again_with_preload(preload: str) -> None:
    """No line of the program has run yet, unless it is one that embeds Python."""
    if not os.readlink("/proc/self/exe").rpartition("/")[2].startswith("python"):  # noqa: PTH115
        return
    with open("/proc/self/cmdline", "rb") as words:  # noqa: PTH123
        command = words.read().split(b"\0")[:-1]
    os.environ["LD_PRELOAD"] = f"{os.environ.get('LD_PRELOAD', '')}:{preload}".lstrip(":")
    os.execv(sys.executable, command)


def give_up(reason: str) -> None:
    if is_preloaded():
        outcome = "so its memory is counted, and its cache is not shared"
    elif os.environ["VRAMPOOL_HOOK"] == "host" and is_unknown_torch():
        outcome = "outside the pool of host memory"
    else:
        # SystemExit, since libraries that merely try to import torch catch all else, and go on.
        sys.exit(f"vrampool: {reason} `vrampool run --preload` would count its memory instead.")
    print(f"vrampool: PyTorch keeps its own allocator, {outcome}. {reason}", file=sys.stderr)


def enable() -> None:
    try:
        import vrampool.torch
    except (ImportError, SyntaxError) as failure:
        give_up(
            f"{sys.executable} cannot import the vrampool package ({failure}), which puts PyTorch "
            "in the pool. Install the package's wheel there: "
            f"`{sys.executable} -m pip install vrampool-*.whl`."
        )
        return
    try:
        vrampool.torch.enable()
    except vrampool.Error as failure:
        give_up(str(failure))


class TorchFinder:
    """Leaves finding torch to the other finders, and adds a step to loading it."""

    is_vrampool_hook = True

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch":
            return None
        later: Any = sys.meta_path[sys.meta_path.index(self) + 1 :]
        for finder in later:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    self.enable_after(spec.loader)
                return spec
        return None

    @staticmethod
    def enable_after(loader: Any) -> None:
        load = loader.exec_module

        def load_and_enable(module: ModuleType) -> None:
            load(module)
            if module.__name__ == "torch":
                enable()

        loader.exec_module = load_and_enable


def run_hidden_sitecustomize() -> None:
    """Runs the file that this one hides, such as Debian's."""
    later = [path for path in sys.path if not path.endswith("/vrampool/hook")]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", later)
    if spec is not None and spec.loader is not None and spec.origin != __file__:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if os.environ.get("VRAMPOOL_HOOK"):
    if "torch" in sys.modules:
        enable()
    elif not any(hasattr(finder, "is_vrampool_hook") for finder in sys.meta_path):
        # The preload is the best that is left for such a one, and cannot be loaded any later.
        spare = os.environ.get("VRAMPOOL_HOOK_PRELOAD")
        if spare and not is_preloaded() and is_unknown_torch():
            start_again_with_preload(spare)
        sys.meta_path.insert(0, TorchFinder())
run_hidden_sitecustomize()
