"""Hugging Face's models, with their weights in a named segment.

Stock from_pretrained does all that needs knowledge of a model. In every process it builds one on
the meta device. In the filler it then loads a second on the CPU, whose tensors go to the segment.
"""

import hashlib
import os
import re
import threading
from pathlib import Path
from typing import Any

import torch
import transformers

from vrampool._arrays import dtype_name
from vrampool._client import client
from vrampool._library import Error, Status
from vrampool._model_files import HUB_OPTIONS, ModelFiles
from vrampool._segment import Segment
from vrampool.torch import _modules, _state
from vrampool.torch._opening import beside_its_weights, open_segment, place_of, publish

_SEGMENT_OPTIONS = "device devices group host_after keep mode owner placement reloadable wait"
# They change no tensor, or only in ways that the model's config shows.
_NOT_IN_THE_NAME = """attn_implementation config disable_mmap dtype experts_implementation
generation_config low_cpu_mem_usage torch_dtype tqdm_class trust_remote_code"""
_UNSUPPORTED = """adapter_kwargs device_mesh distributed_config gguf_file kernel_config
quantization_config state_dict tp_plan tp_size"""
# Stock changes the default dtype and its own classes while it loads.
_stock_lock = threading.Lock()


def from_pretrained(model_class: Any, name_or_path: str | os.PathLike[str], **options: Any) -> Any:
    """`model_class.from_pretrained()`, on this process's GPU, with weights that are shared.

    The first process on a GPU loads them, and the others map them. They are read-only, and require
    no gradients. The options are those of from_pretrained, and of `vrampool.Segment`: `keep="1h"`
    holds the weights for that long after their last user.
    """
    _check_class(model_class)
    name = os.fspath(name_or_path)
    of_segment = {key: options.pop(key) for key in _SEGMENT_OPTIONS.split() if key in options}
    if (device := _only_device(options.pop("device_map", None))) is not None:
        if of_segment.get("device") is not None:
            raise Error("Give only one of `device` and `device_map`.", Status.INVALID_ARGUMENT)
        of_segment["device"] = device
    for key in _UNSUPPORTED.split():
        if options.get(key) is not None:
            raise _unsupported(f"The option `{key}`")
    wants_report = options.pop("output_loading_info", False)
    use_kernels, kernels_mode = options.pop("use_kernels", None), options.pop("kernels_mode", None)
    of_segment = beside_its_weights(of_segment)
    place = place_of(of_segment)

    files = ModelFiles.find(name, options)
    identity = files.identity()
    if files.commit is not None:
        options["revision"] = files.commit

    def load_on(device: str) -> tuple[Any, dict[str, Any]]:
        stock = {**options, "device_map": device, "use_kernels": False, "output_loading_info": True}
        with _stock_lock:
            return model_class.from_pretrained(files.source, **stock)  # type: ignore[no-any-return]

    def check_unchanged(loaded: Any) -> None:
        if files.identity() != identity or _outline_of(loaded) != outline:
            raise Error(
                f"The files of {name!r} changed while they were loaded. Call again once they are "
                "complete, and give each version a folder of its own.",
                Status.INVALID_ARGUMENT,
            )

    model, report = load_on("meta")
    outline = _outline_of(model)
    check_unchanged(model)
    if getattr(model, "hf_quantizer", None):
        raise _unsupported(f"The quantization of {name!r}")
    if getattr(model, "_hf_peft_config_loaded", False):
        raise Error(
            f"{name!r} is an adapter. Share its base model, and load it on top of that with "
            "peft.PeftModel.from_pretrained.",
            Status.UNSUPPORTED,
        )

    label = re.sub(r"[^\w.-]", "_", Path(files.source).name, flags=re.ASCII)[:64]
    digest = _digest_of(identity, outline, options)
    segment_name = f"{label}:{dtype_name(model.dtype)}:{digest}{place}"
    with open_segment(segment_name, True, of_segment) as segment:
        if segment.filling:
            check_unchanged(_fill(segment, *load_on("cpu")))
            publish(segment)
        state, index = _state.load(segment)
        device = torch.from_dlpack(segment).device
    _modules.assign(model, state)
    _modules.settle(model, state.values(), device, own=set(index["untrained"]))

    model.name_or_path = model.config.name_or_path = name
    # They are chosen by the device, which the model has only now.
    if use_kernels:
        model.set_use_kernels(True, **({"mode": kernels_mode} if kernels_mode else {}))
    return (model, report) if wants_report else model


def _check_class(model_class: Any) -> None:
    is_auto = hasattr(model_class, "_model_mapping")
    if not (
        isinstance(model_class, type) and (is_auto or issubclass(model_class, torch.nn.Module))
    ):
        raise Error(
            f"from_pretrained takes a model's class, such as AutoModelForCausalLM, and then its "
            f"name. It was given {model_class!r} first.",
            Status.INVALID_ARGUMENT,
        )


def _only_device(device_map: Any) -> Any:
    if isinstance(device_map, dict):
        if len(devices := set(device_map.values())) != 1:
            raise _unsupported(f"A device_map over {len(devices)} devices")
        return devices.pop()
    if device_map in ("balanced", "balanced_low_0", "sequential"):
        raise _unsupported(f"The device_map {device_map!r}")
    if device_map == "cuda":
        return int(os.environ.get("LOCAL_RANK", 0))
    return None if device_map == "auto" else device_map


def _unsupported(what: str) -> Error:
    return Error(
        f"{what} does not go with shared weights. Load the plain model on one GPU, or use stock "
        "from_pretrained.",
        Status.UNSUPPORTED,
    )


def _fill(segment: Segment, model: Any, report: dict[str, Any]) -> Any:
    # A head that the files lack is there to be trained, so each process takes a copy.
    untrained = [*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]
    # On the CPU stock computes in the mapped file, and the order of a sum depends on alignment.
    on_cpu = client().backend == "host"
    _state.store(segment, _modules.tensors_of(model), keep_alignment=on_cpu, untrained=untrained)
    return model


def _outline_of(model: Any) -> str:
    """All of it but its tensors' values."""
    config = model.config.to_dict()
    config.pop("_name_or_path", None)
    tensors = sorted((key, str(t.dtype), *t.shape) for key, t in _modules.tensors_of(model).items())
    return repr((type(model).__qualname__, transformers.__version__, config, tensors))


def _digest_of(identity: object, outline: str, options: dict[str, Any]) -> str:
    left_out = {*HUB_OPTIONS, *_NOT_IN_THE_NAME.split()}
    others = sorted((key, repr(value)) for key, value in options.items() if key not in left_out)
    return hashlib.sha256(repr((identity, outline, others)).encode()).hexdigest()[:16]
