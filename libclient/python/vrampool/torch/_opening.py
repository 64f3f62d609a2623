"""Opens and publishes the segments that PyTorch's tensors lie in."""

import hashlib
import warnings
from collections.abc import Mapping
from typing import Any

from vrampool._client import client
from vrampool._library import Error, Status
from vrampool._segment import Segment, option_text


def device_of(options: Mapping[str, Any]) -> int | None:
    """The GPU that will use the segment, if the backend has GPUs."""
    import torch

    backend = client().backend
    device = options.get("device")
    if device is not None and not isinstance(device, int):
        parsed = torch.device(device)
        if parsed.type != {"cuda": "cuda", "host": "cpu"}[backend]:
            raise Error(
                f"The daemon has the {backend} backend, so a segment cannot be on {parsed}. Name "
                "no device.",
                Status.UNSUPPORTED,
            )
        device = parsed.index
    return torch.cuda.current_device() if device is None and backend == "cuda" else device


def open_segment(name: str, has_loader: bool, options: Mapping[str, Any]) -> Segment:
    settings = {"reloadable": has_loader, **options, "device": device_of(options)}
    return Segment(name, create=has_loader, **settings)


def _ordinals_of(options: Mapping[str, Any]) -> list[int]:
    """The GPUs that a new segment would lie on. The library refuses a list that makes no sense."""
    import torch

    if client().backend != "cuda":
        return []
    devices = options.get("devices")
    if devices is None:
        devices = device_of(options)
    words = option_text("devices", devices).replace(" ", "").lower().split(",")
    return [n for n in range(torch.cuda.device_count()) if words == ["all"] or str(n) in words]


def beside_its_weights(options: Mapping[str, Any]) -> dict[str, Any]:
    """With a `device` among the `devices`, unless the caller has chosen one."""
    ordinals = _ordinals_of(options)
    if options.get("device") is None and ordinals and device_of(options) not in ordinals:
        return {**options, "device": ordinals[0]}
    return dict(options)


def place_of(options: Mapping[str, Any]) -> str:
    """A suffix for a name, the same in all processes that would put a segment on the same GPUs."""
    import torch

    uuids = sorted(str(torch.cuda.get_device_properties(n).uuid) for n in _ordinals_of(options))
    if not uuids:
        return ""
    if len(uuids) == 1:
        return f"@GPU-{uuids[0][:8]}"
    layout = [*uuids, str(options.get("placement") or "striped").strip().lower()]
    return f"@{len(uuids)}-GPUs-{hashlib.sha256(repr(layout).encode()).hexdigest()[:8]}"


def publish(segment: Segment) -> None:
    try:
        segment.publish()
    except Error as failure:
        if failure.status != Status.NOT_FOUND:
            raise
        # The caller has its data, and the others load theirs again: no reason to end a job.
        warnings.warn(str(failure), RuntimeWarning, stacklevel=3)
