"""Where the package's programs, libraries and headers are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent

# A wheel carries its own. In a checkout, CMake's build folder has the same layout.
PREFIX = _PACKAGE / "native" if (_PACKAGE / "native").is_dir() else _PACKAGE.parents[2] / "build"

LIBRARY = PREFIX / "lib/libvrampool.so.0"
PLUGGABLE = PREFIX / "lib/libvrampool-pluggable.so"
PLUGGABLE_FOR_OLD_ABI = PREFIX / "lib/libvrampool-pluggable-abi0.so"
ADAPTERS = PREFIX / "lib/adapters"
INCLUDE = PREFIX / "include"
ADAPTER_SOURCE = PREFIX / "share/vrampool/torch"
HOOK = PREFIX / "share/vrampool/hook"
