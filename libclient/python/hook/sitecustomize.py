"""Puts PyTorch in the pool when it is imported. `vrampool run` adds this folder to PYTHONPATH.

Every Python under the command runs this file, whatever its version and whether or not it has the
vrampool package. So it needs only the standard library, and does nothing until torch is imported.
"""

import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType
from typing import Any


def give_up(reason: str) -> None:
    if "libvrampool-preload.so" not in os.environ.get("LD_PRELOAD", ""):
        # SystemExit, since libraries that merely try to import torch catch all else, and go on.
        sys.exit(f"vrampool: {reason} `vrampool run --preload` would count its memory instead.")
    print(
        "vrampool: PyTorch keeps its own allocator, so its memory is counted, and its cache is "
        f"not shared. {reason}",
        file=sys.stderr,
    )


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
        sys.meta_path.insert(0, TorchFinder())
run_hidden_sitecustomize()
