"""Usage: torch_headers.py FOLDER

Fetches the headers and the licence of each PyTorch for which the wheel carries adapters, into
FOLDER/RELEASE, and writes the adapters' names beside them. Only those parts of a wheel are read.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import requests
from remotezip import RemoteZip

sys.path.insert(0, str(Path(__file__).parents[1] / "libclient/python"))
from vrampool.torch._adapters import prebuilt_name

RELEASES = Path(__file__).with_name("torch-releases.txt").read_text().split()
# The last that PyPI has with libstdc++'s old std::string.
OLD_ABI = "2.6.0"
WANTED = ("c10/", "torch/headeronly/", "torch/csrc/api/include/torch/version.h")


def address_of(release: str) -> str:
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--dry-run", "--no-deps"]
    command += ["--report=-", "--python-version=3.12", "--only-binary=:all:", "--target=unused"]
    report = json.loads(subprocess.check_output([*command, f"torch=={release}"]))
    return str(report["install"][0]["download_info"]["url"])


def fetch(release: str, folder: Path) -> None:
    print(f"Fetching the headers of PyTorch {release}", file=sys.stderr)
    with RemoteZip(address_of(release), session=requests.Session()) as wheel:
        for entry in wheel.infolist():
            entry.filename = entry.filename.removeprefix("torch/")
            if entry.filename.removeprefix("include/").startswith(WANTED):
                wheel.extract(entry, folder)
            elif re.fullmatch(r"[^/]*info/(licenses/)?LICENSE", entry.filename):
                folder.mkdir(parents=True, exist_ok=True)
                (folder / "LICENSE").write_bytes(wheel.read(entry))


def main(root: Path) -> None:
    for release in RELEASES:
        folder = root / release
        if not (folder / "adapters").exists():
            fetch(release, folder)
        new_abi = release != OLD_ABI
        names = [
            prebuilt_name(kind, release, new_abi, folder / "include") for kind in ("cuda", "host")
        ]
        (folder / "adapters").write_text("\n".join([str(int(new_abi)), *names]) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
