"""Tensors, state_dicts and modules that are loaded once, into named segments.

What needs PyTorch is imported late, since enable() must be able to come before it.
"""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from vrampool._library import Error, Status
from vrampool._segment import Segment
from vrampool.torch._opening import beside_its_weights, open_segment, place_of, publish

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

StateLoader = Callable[[], Mapping[str, "Tensor"]]


def shared(name: str, loader: Callable[[], Any] | None = None, **options: object) -> "Tensor":
    """The tensor in the named segment, which stays open for as long as the tensor or a view lives.

    If there is none yet, one of the processes that ask calls `loader`, which returns a tensor or a
    NumPy array, and the others wait. The options are those of `vrampool.Segment`, and `device` is
    the current one by default. The name is this user's, unless `owner` gives another. Without
    `access="write"`, a write to the tensor faults.
    """

    from vrampool.torch import _read_only, _state

    with open_segment(name, loader is not None, options) as segment:
        if loader is not None and segment.filling:
            source = _state.dense(loader(), f"What the loader of segment {name!r} returned")
            segment.allocate(source.dtype, source.shape)
            _state.stream(source, source.dtype, segment, 0)
            publish(segment)
        _read_only.explain_faults()
        return _state.tensor_of(segment)


def shared_state_dict(
    name: str, loader: StateLoader | None = None, **options: object
) -> "OrderedDict[str, Tensor]":
    """shared(), for all the tensors of a state_dict in one segment. Tied tensors are stored once.

    It also opens what `vrampool segment put` has made of safetensors files.
    """
    from vrampool.torch import _state

    with open_segment(name, loader is not None, options) as segment:
        if loader is not None and segment.filling:
            _state.store(segment, loader())
            publish(segment)
        return _state.load(segment)[0]


def shared_module(
    name: str,
    module: "Module | Callable[[], Module]",
    loader: StateLoader | None = None,
    **options: object,
) -> "Module":
    """The module on its device, with weights that are shared, and so read-only and frozen.

    `module` is one that is changed in place, or a function that builds one with no weights being
    made. If this GPU has no segment of that name yet, one process fills it from the state_dict
    that `loader` returns, or else from the module that was given.
    """
    import torch

    from vrampool.torch import _modules, _state

    _check_arguments(name, module, loader, options)
    can_fill = loader is not None or isinstance(module, torch.nn.Module)
    # With no loader, the next to come may have no weights to give.
    options = {"reloadable": loader is not None, **beside_its_weights(options)}
    if not isinstance(module, torch.nn.Module):
        module = _modules.build_without_weights(module)
    originals = dict(module.named_parameters(remove_duplicate=False))
    dtypes = {key: each.dtype for key, each in module.state_dict().items() if torch.is_tensor(each)}

    with _open_for_module(name, can_fill, options) as segment:
        if segment.filling:
            # By way of the host, so that the GPU never needs room for it twice.
            if not any(each.is_meta for each in _modules.tensors_of(module).values()):
                module.cpu()
            if loader is not None:
                _modules.load_by_reference(module, loader(), f"The loader of segment {name!r}")
            _modules.check_has_data(module)
            module.cpu()
            torch.cuda.empty_cache()
            _state.store(segment, module.state_dict(), dtypes)
            publish(segment)
        state, _ = _state.load(segment)
        device = torch.from_dlpack(segment).device
    for key, tensor in state.items():
        if dtypes.get(key, tensor.dtype) != tensor.dtype:
            raise Error(
                f"Segment {segment.name!r} has {key!r} in {tensor.dtype}, and the module in "
                f"{dtypes[key]}. Convert the module first, or use a name for each dtype.",
                Status.INVALID_ARGUMENT,
            )
    _modules.load_by_reference(module, state, f"Segment {segment.name!r}")
    _modules.check_has_data(module)
    _modules.settle(module, state.values(), device)
    _modules.restore_identities(module, originals)
    _modules.check_nothing_derived(module)
    return module


def _check_arguments(
    name: object, module: object, loader: object, options: Mapping[str, object]
) -> None:
    import torch

    if not isinstance(name, str) or not callable(module):
        mistake = "It takes a name, a module or a function that builds one, and then a loader."
    elif loader is not None and not callable(loader):
        mistake = "The loader is a function that returns the state_dict, such as `lambda: state`."
    elif isinstance(module, torch.jit.ScriptModule):
        mistake = "Share the module before scripting it."
    elif "dtype" in options or "shape" in options:
        mistake = "The dtypes and shapes are the module's. Convert the module, as with half()."
    else:
        return
    raise Error(f"shared_module cannot use these arguments. {mistake}", Status.INVALID_ARGUMENT)


def _open_for_module(name: str, can_fill: bool, options: Mapping[str, object]) -> Segment:
    """Weights on another GPU would be read over the link, at every use. So each GPU has its own."""
    if place := place_of(options):
        try:
            return open_segment(name, False, options)
        except Error as failure:
            # A wait for its filler that runs out has the same status.
            if "There is no segment" not in str(failure):
                raise
    return open_segment(name + place, can_fill, options)
