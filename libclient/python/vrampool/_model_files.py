"""Which files a name of Hugging Face's stands for, and what tells them from any other version."""

import dataclasses
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers.utils import cached_file

HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "token")
_WEIGHTS_AND_CODE = (".bin", ".distcp", ".py", ".safetensors")
_SAMPLES, _SAMPLE_SIZE = 16, 4096


@dataclasses.dataclass(frozen=True)
class ModelFiles:
    """One version: a commit on the hub, or a folder that no link leads away from."""

    source: str
    subfolder: str
    commit: str | None

    @staticmethod
    def find(name_or_path: str, options: Mapping[str, Any]) -> "ModelFiles":
        subfolder = options.get("subfolder") or ""
        if (folder := Path(name_or_path)).is_dir():
            return ModelFiles(str(folder.resolve()), subfolder, None)
        hub = {key: options[key] for key in HUB_OPTIONS if key in options}
        config = Path(cached_file(name_or_path, "config.json", subfolder=subfolder, **hub))
        # The cache has it in snapshots/COMMIT/SUBFOLDER.
        return ModelFiles(name_or_path, subfolder, config.parents[len(Path(subfolder).parts)].name)

    def identity(self) -> object:
        if self.commit is not None:
            return self.source, self.commit, self.subfolder
        return [
            _identity_of(path)
            for path in sorted(Path(self.source, self.subfolder).iterdir())
            if path.is_file() and (path.suffix in _WEIGHTS_AND_CODE or ".index." in path.name)
        ]


def _identity_of(path: Path) -> object:
    """Hashing it all would take as long as loading it.

    No program can set the time of a change. The samples are for images of file systems, which may
    have one time for all their versions.
    """
    with path.open("rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        samples = hashlib.sha256()
        for index in range(_SAMPLES):
            samples.update(
                os.pread(file.fileno(), _SAMPLE_SIZE, status.st_size * index // _SAMPLES)
            )
    times = status.st_mtime_ns, status.st_ctime_ns
    return path.name, status.st_ino, status.st_size, times, samples.hexdigest()
