"""Turns a write to shared weights into an error that says so. It would else fault.

PyTorch has no read-only tensors. __torch_function__ would see every write, but it slows every read
too, and turns off fused paths, whose results differ. So only the methods that write are replaced.
"""

import functools
import sys
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.multiprocessing.reductions import reduce_tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook

from vrampool._library import Error, Status

# These end in an underscore, and change no item.
_HARMLESS = """as_strided_ detach_ rename_ requires_grad_ resize_ resize_as_ set_ share_memory_
squeeze_ swapaxes_ swapdims_ t_ transpose_ unsqueeze_"""
_OPERATORS = """__iadd__ __iand__ __idiv__ __ifloordiv__ __ilshift__ __imod__ __imul__ __ior__
__ipow__ __irshift__ __isub__ __itruediv__ __ixor__ __setitem__"""
_VIEWS = """__getitem__ as_strided chunk detach diagonal expand expand_as flatten movedim narrow
permute ravel reshape reshape_as select split split_with_sizes squeeze swapaxes t tensor_split
transpose unbind unflatten unsqueeze view view_as"""
_ADVICE = (
    "To train, put an adapter such as LoRA on top, and leave them frozen. For any other change, "
    "such as merging one, take a copy of your own: `tensor.clone()`, or `copy.deepcopy(module)`."
)


class _EqualToTensor(type(Tensor)):  # type: ignore[misc]
    """torch.compile asks `type(x) in (Tensor, ...)`, and fails on a plain subclass."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is Tensor

    __hash__ = type.__hash__


class SharedTensor(Tensor, metaclass=_EqualToTensor):  # type: ignore[misc]
    """A tensor or a parameter that may lie in a read-only segment. Operations give plain ones."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, data: Tensor, requires_grad: bool = True) -> Any:
        """Libraries replace a parameter with `type(old)(data, requires_grad=...)`."""
        return torch.nn.Parameter(data, requires_grad)

    def __deepcopy__(self, memo: dict[int, object]) -> Tensor:
        return _in_role_of(self, _plain(self).clone())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _in_role_of(self, _plain(self)).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(_in_role_of(self, _plain(self)))

    def __format__(self, specification: str) -> str:
        return format(_in_role_of(self, _plain(self)), specification)

    def numpy(self, **options: bool) -> Any:
        array = Tensor.numpy(self, **options)
        array.flags.writeable = segment_of(self) is None or not self.is_cpu
        return array

    def copy_(self, source: Tensor, *args: bool, **kwargs: bool) -> Tensor:
        if segment_of(self) is None:
            return Tensor.copy_(self, source, *args, **kwargs)
        # A checkpoint of a model with a trained head has the frozen weights too.
        if not torch.equal(_plain(self).cpu(), source.detach().to("cpu", self.dtype)):
            _refuse("copy_()", self)
        return self


def guard(tensor: Tensor, segment: str) -> Tensor:
    """For a tensor whose storage is its own."""
    # On the storage, since `module.half()` and the like give a parameter another.
    tensor.untyped_storage().vrampool_segment = segment
    _watch_optimizers()
    explain_faults()
    return tensor.as_subclass(SharedTensor)


def segment_of(tensor: Tensor) -> str | None:
    is_shared = type(tensor) is SharedTensor and _is_in_segment(tensor)
    return tensor.untyped_storage().vrampool_segment if is_shared else None


@functools.cache
def explain_faults() -> None:
    """For the writes that no method sees: `out=`, torch._foreach_add_, a kernel of the user's."""
    report = sys.excepthook

    def report_with_cause(kind: type[BaseException], failure: BaseException, trace: Any) -> None:
        report(kind, failure, trace)
        if isinstance(failure, RuntimeError) and "illegal memory access" in str(failure):
            print(
                "vrampool: this process has opened shared tensors, which are read-only. A write to "
                f"one is such an illegal access. {_ADVICE}",
                file=sys.stderr,
            )

    sys.excepthook = report_with_cause


def _plain(tensor: Tensor) -> Tensor:
    return Tensor.detach(tensor)


def _in_role_of(model: Tensor, data: Tensor) -> Tensor:
    if isinstance(model, torch.nn.Parameter):
        return torch.nn.Parameter(data, model.requires_grad)
    return data.requires_grad_(model.requires_grad)


def _refuse(what: str, tensor: Tensor) -> NoReturn:
    raise Error(
        f"{what} would write to a tensor of {list(tensor.shape)} in segment "
        f"{segment_of(tensor)!r}, whose weights are shared and read-only. {_ADVICE}",
        Status.DENIED,
    )


def _refusing(name: str) -> Callable[..., Any]:
    write = getattr(Tensor, name)

    def method(self: Tensor, *args: object, **kwargs: object) -> Any:
        if segment_of(self) is not None:
            _refuse(f"{name}()", self)
        return write(self, *args, **kwargs)

    return method


def _guarding(view_of: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Tensor, *args: object, **kwargs: object) -> Any:
        result = view_of(self, *args, **kwargs)
        if torch.compiler.is_dynamo_compiling():
            return result
        for view in result if isinstance(result, tuple | list) else [result]:
            # Parameter() insists that detach() keeps the type.
            if type(view) is Tensor and (view_of is Tensor.detach or _is_in_segment(view)):
                view.__class__ = SharedTensor
        return result

    return method


def _is_in_segment(tensor: Tensor) -> bool:
    try:
        return hasattr(tensor.untyped_storage(), "vrampool_segment")
    except NotImplementedError:  # under vmap and the like
        return False


@functools.cache
def _watch_optimizers() -> None:
    """A fused step, or one over lists of tensors, calls no method."""

    def before_step(optimizer: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        has_closure = any(args[1:]) or kwargs.get("closure") is not None
        for group in optimizer.param_groups:
            for each in group["params"]:
                if segment_of(each) is not None and (
                    each.grad is not None or (has_closure and each.requires_grad)
                ):
                    _refuse(f"{type(optimizer).__name__}.step()", each)

    register_optimizer_step_pre_hook(before_step)


def _replace_methods() -> None:
    in_place = {name for name in dir(Tensor) if name.endswith("_") and not name.startswith("_")}
    for name in (in_place - {*_HARMLESS.split(), "copy_"}) | set(_OPERATORS.split()):
        setattr(SharedTensor, name, _refusing(name))
    for name in _VIEWS.split():
        setattr(SharedTensor, name, _guarding(getattr(Tensor, name)))
    for name in ("data", "T", "mT"):
        field = getattr(Tensor, name)
        setattr(SharedTensor, name, property(_guarding(field.__get__), field.__set__))
    ForkingPickler.register(
        SharedTensor, lambda each: reduce_tensor(_in_role_of(each, _plain(each)))
    )


_replace_methods()
