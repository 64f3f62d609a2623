"""Which adapter a PyTorch gets, and what becomes of one that has none."""

import os
import re
import runpy
import stat
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from pools import MIB, ROOT, compiles_an_adapter, wait_until

import vrampool
from vrampool.torch import _adapters

INCLUDE = Path(torch.__file__).parent / "include"


def test_the_hook_the_package_and_the_wheel_know_the_same_releases():
    hook = runpy.run_path(str(ROOT / "libclient/python/hook/sitecustomize.py"))
    releases = (ROOT / "packaging/torch-releases.txt").read_text().split()
    minors = [_adapters.minor_of(release) for release in releases]
    assert (hook["OLDEST_TORCH"], hook["NEWEST_TORCH"]) == (minors[0], minors[-1])
    assert (minors[0], minors[-1]) == (_adapters.OLDEST_TORCH, _adapters.NEWEST_TORCH)
    assert minors == [(2, minor) for minor in range(minors[0][1], minors[-1][1] + 1)]


def test_a_prebuilt_adapter_is_for_one_interface_whatever_the_build_is_called(tmp_path):
    for header in _adapters._HEADERS["cuda"]:
        (tmp_path / "c10" / header).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "c10" / header).write_bytes((INCLUDE / "c10" / header).read_bytes())
    name = _adapters.prebuilt_name("cuda", "2.9.0", True, INCLUDE)
    assert _adapters.prebuilt_name("cuda", "2.9.1+cu126", True, tmp_path) == name
    assert _adapters.prebuilt_name("cuda", "2.9.0", False, tmp_path) != name
    assert _adapters.prebuilt_name("cuda", "2.10.0", True, tmp_path) != name
    with (tmp_path / "c10/cuda/CUDACachingAllocator.h").open("a") as header:
        header.write("virtual void ofTheVendor();")
    assert _adapters.prebuilt_name("cuda", "2.9.0", True, tmp_path) != name


@pytest.fixture
def homeless(monkeypatch, tmp_path):
    """Gives the folder in which such a user keeps adapters."""
    monkeypatch.delenv("VRAMPOOL_CACHE_DIR", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", "/proc/none")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"vrampool-cache-{os.geteuid()}"


@compiles_an_adapter
def test_the_adapter_is_compiled_with_no_writable_home(host_pool, homeless):
    script = (
        "import torch, vrampool; x = torch.ones(9); print(vrampool.client().stats().live_bytes)"
    )
    unset = {"VRAMPOOL_CACHE_DIR": "", "XDG_CACHE_HOME": ""}
    done = host_pool.run("-c", script, HOME="/proc/none", TMPDIR=str(homeless.parent), **unset)
    assert done.stdout == "36\n"
    assert stat.S_IMODE(homeless.stat().st_mode) == 0o700
    assert len(list(homeless.glob("host-*.so"))) == 1


@pytest.mark.parametrize("kind", ["open to all", "a link"])
def test_no_adapter_is_kept_in_a_folder_that_another_user_could_have_prepared(homeless, kind):
    if kind == "a link":
        homeless.symlink_to(tempfile.mkdtemp())
    else:
        homeless.mkdir()
        homeless.chmod(0o777)
    with _adapters._cache_folder() as folder:
        assert folder.is_dir() and not folder.samefile(homeless)
    assert not folder.exists()


def test_enable_refuses_an_older_pytorch():
    with pytest.raises(vrampool.Error, match=re.escape("2.6 or later, and this is 2.5.1+cu121")):
        _adapters.load_adapter(SimpleNamespace(__version__="2.5.1+cu121"), "cuda")


# It has no headers either, so no adapter compiles for it.
STRANGER = """
from types import SimpleNamespace
from torch import version
__version__ = version.__version__
_C = SimpleNamespace(_GLIBCXX_USE_CXX11_ABI=True)
"""
ALLOCATE = """
import ctypes, sys
print("started", flush=True)
import torch
block = ctypes.c_void_p()
print([ctypes.CDLL(None).cudaMalloc(ctypes.byref(block), 64 << 20) for _ in "ab"], flush=True)
sys.stdin.read()
"""


def stranger(folder, release):
    (folder / "torch").mkdir()
    (folder / "torch/__init__.py").write_text(STRANGER)
    (folder / "torch/version.py").write_text(
        f"__version__ = '{release}'\ncuda = '12.1'\ngit_version = ''\n"
    )
    return {"PYTHONPATH": f"{folder}:{ROOT}/libclient/python", "VRAMPOOL_CACHE_DIR": str(folder)}


@pytest.mark.parametrize("release", ["2.5.1+cu121", "9.0.0a0"])
def test_a_pytorch_with_no_adapter_is_counted_and_bound_by_its_limit(cuda_pool, tmp_path, release):
    options = ["--job", "stranger", "--limit", "100m"]
    job = cuda_pool.start("-c", ALLOCATE, options=options, **stranger(tmp_path, release))
    assert [job.stdout.readline(), job.stdout.readline()] == ["started\n", "[0, 2]\n"]
    assert cuda_pool.job("stranger")["devices"][0]["counted_bytes"] >= 64 * MIB
    errors = job.communicate()[1]
    assert job.returncode == 0
    assert "its memory is counted" in errors and release in errors
    wait_until(lambda: not cuda_pool.job("stranger"))


def test_with_the_preload_refused_it_stops_at_import_torch(cuda_pool, tmp_path):
    variables = stranger(tmp_path, "2.5.1")
    done = cuda_pool.run("-c", ALLOCATE, options=["--no-preload"], check=False, **variables)
    assert (done.returncode, done.stdout) == (1, "started\n")
    assert "2.6 or later" in done.stderr and "Traceback" not in done.stderr


def test_on_the_host_backend_it_runs_outside_the_pool_and_says_so(host_pool, tmp_path):
    done = host_pool.run("-c", "import torch; print('ran')", **stranger(tmp_path, "2.5.1"))
    assert done.stdout == "ran\n"
    assert "outside the pool" in done.stderr


@compiles_an_adapter
def test_the_doctor_says_how_to_mend_an_older_pytorch_and_a_missing_compiler(host_pool, tmp_path):
    python = Path(sys.executable).parent
    path = {"PATH": f"{python}:{os.environ['PATH']}"}
    old = host_pool.command("doctor", **stranger(tmp_path, "2.5.1"), **path)
    assert re.search(r"^note +torch .*2\.5\.1.*pip install --upgrade torch", old.stdout, re.M)
    lacking = {"CXX": "no-such-compiler", "VRAMPOOL_CACHE_DIR": str(tmp_path)}
    done = host_pool.command("doctor", check=False, **lacking, **path)
    assert re.search(r"FAILED torch .*no-such-compiler.*apt install g\+\+", done.stdout, re.S)
