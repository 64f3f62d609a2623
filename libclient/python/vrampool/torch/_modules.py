"""Puts a segment's tensors in the place of a module's own."""

import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils._pytree import tree_leaves

from vrampool._library import Error, Status

# A module writes to its small buffers, as BatchNorm does in training, so they are not shared.
_LARGEST_OWN_BUFFER = 64 << 10

_building = threading.local()


def tensors_of(module: Module) -> dict[str, Tensor]:
    """Under each of their names, and with the buffers that a state_dict leaves out."""
    return {
        **dict(module.named_parameters(remove_duplicate=False)),
        **dict(module.named_buffers(remove_duplicate=False)),
    }


def build_without_weights(build: Callable[[], Module]) -> Module:
    """Its parameters are on the meta device. Its buffers are real, since no file may have them."""
    _building.now = True
    try:
        module = build()
    finally:
        _building.now = False
    if not isinstance(module, Module):
        raise Error(
            f"The function that builds the module returned a {type(module).__name__}. Return a "
            "torch.nn.Module.",
            Status.INVALID_ARGUMENT,
        )
    return module


def _empty(_module: Module, _name: str, parameter: Parameter) -> None:
    if getattr(_building, "now", False) and type(parameter) is Parameter and not parameter.is_meta:
        _become(
            parameter,
            Parameter(torch.empty_like(parameter, device="meta"), parameter.requires_grad),
        )


register_module_parameter_registration_hook(_empty)


def _become(old: Tensor, new: Tensor) -> bool:
    """So that all references to `old` follow. False if it has views, or weak references."""
    try:
        torch.utils.swap_tensors(old, new)
    except RuntimeError:
        return False
    vars(old).update(vars(new))
    return True


def restore_identities(module: Module, originals: Mapping[str, Tensor]) -> None:
    """The module's first Parameter objects take its present ones' place, and their values."""
    swapped: dict[int, bool] = {}
    for key, present in tensors_of(module).items():
        original = originals.get(key, present)
        if original is not present and isinstance(original, Parameter):
            if id(original) not in swapped:
                swapped[id(original)] = _become(original, present)
            if swapped[id(original)]:
                setattr(*_slot(module, key), original)


def load_by_reference(module: Module, state: Mapping[str, Tensor], source: str) -> None:
    """A strict load_state_dict(assign=True) that keeps ties, and needs one key for each."""
    if not isinstance(state, Mapping):
        raise Error(
            f"{source} gave a {type(state).__name__}. Return a state_dict.", Status.INVALID_ARGUMENT
        )
    before = tensors_of(module)
    missing, unexpected = module.load_state_dict(state, strict=False, assign=True)
    after = tensors_of(module)
    loaded = {id(old): after[key] for key, old in before.items() if after[key] is not old}
    missing = [key for key in missing if id(before.get(key)) not in loaded]
    if missing or unexpected:
        raise Error(
            f"{source} does not fit this {type(module).__name__}. It lacks {_some(missing)}, and "
            f"has {_some(unexpected)} to spare. Give each model a name of its own, and the "
            "keys that it expects: vrampool.huggingface.from_pretrained converts those of the hub.",
            Status.INVALID_ARGUMENT,
        )
    for key, old in before.items():
        if id(old) in loaded:
            setattr(*_slot(module, key), loaded[id(old)])


def assign(module: Module, tensors: Mapping[str, Tensor]) -> None:
    """By the names of tensors_of(). Those that are the very same tensor are tied."""
    parameters: dict[int, Parameter] = {}
    for key, old in tensors_of(module).items():
        new = tensors[key]
        if isinstance(old, Parameter):
            if id(new) not in parameters:
                parameters[id(new)] = Parameter(new, old.requires_grad)
            new = parameters[id(new)]
        setattr(*_slot(module, key), new)


def check_has_data(module: Module) -> None:
    if empty := [key for key, tensor in tensors_of(module).items() if tensor.is_meta]:
        raise Error(
            f"This {type(module).__name__} has {_some(empty)} on the meta device, and nothing "
            "gives their values. Give a loader, and in place of the module a function that builds "
            "it, outside `torch.device('meta')`.",
            Status.INVALID_ARGUMENT,
        )


def check_nothing_derived(module: Module) -> None:
    """A product with a tensor on the meta device can give any bytes at all, and no error."""
    derived = [
        f"{path}.{name}".lstrip(".")
        for path, each in module.named_modules()
        for name, value in vars(each).items()
        # The older weight_norm and spectral_norm compute theirs anew in a hook.
        if not (each._forward_pre_hooks and isinstance(value, Tensor))
        and any(isinstance(leaf, Tensor) and leaf.is_meta for leaf in tree_leaves(value))
    ]
    if derived:
        raise Error(
            f"This {type(module).__name__} has {_some(derived)} on the meta device, since it was "
            "made from a parameter with no values yet. Load the module yourself, and give that.",
            Status.INVALID_ARGUMENT,
        )


def settle(
    module: Module, shared: Iterable[Tensor], device: Any, own: Collection[str] = ()
) -> None:
    """Freezes what stays `shared`. The rest, and the keys in `own`, become this process's."""
    addresses = {tensor.data_ptr() for tensor in shared}
    tensors = tensors_of(module)
    written = {id(each) for key, each in tensors.items() if key in own or _is_written(module, key)}
    settled: dict[int, Tensor] = {}
    for key, tensor in tensors.items():
        if id(tensor) in settled:
            pass
        elif tensor.data_ptr() in addresses and id(tensor) not in written:
            settled[id(tensor)] = tensor.requires_grad_(False)
        else:
            copy = tensor.detach().to(device, copy=True)
            is_parameter = isinstance(tensor, Parameter)
            settled[id(tensor)] = Parameter(copy, tensor.requires_grad) if is_parameter else copy
        setattr(*_slot(module, key), settled[id(tensor)])


def _is_written(module: Module, key: str) -> bool:
    owner, name = _slot(module, key)
    tensor = getattr(owner, name)
    if isinstance(tensor, Parameter):
        # Such an embedding scales its rows in place, in every forward pass.
        return getattr(owner, "max_norm", None) is not None
    return bool(tensor.nbytes <= _LARGEST_OWN_BUFFER)


def _slot(module: Module, key: str) -> tuple[Module, str]:
    path, _, name = key.rpartition(".")
    return module.get_submodule(path), name


def _some(keys: list[str]) -> str:
    more = f" and {len(keys) - 3} more" if len(keys) > 3 else ""
    return ", ".join(map(repr, keys[:3])) + more if keys else "nothing"
