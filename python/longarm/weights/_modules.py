"""Loading into a torch module, whose `state_dict` may hold copies in place of its own memory."""

from __future__ import annotations

import collections
import sys
from collections.abc import Mapping
from typing import Any

from ._tensors import refusal


def is_module(target: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(target, torch.nn.Module)


def _is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _local(tensor: Any) -> Any:
    return getattr(tensor, "_local_tensor", tensor)


def _sole_owners(tensors: Mapping[str, Any]) -> list[str]:
    """The entries whose memory nothing but these entries refers to."""
    torch = sys.modules["torch"]
    users: dict[int, set[int]] = collections.defaultdict(set)
    storages = {}
    for name, entry in tensors.items():
        tensor = _local(entry)
        if tensor.numel() == 0 or type(tensor) is not torch.Tensor or tensor.layout != torch.strided:
            continue
        storages[name] = tensor.untyped_storage()
        users[storages[name]._cdata].add(tensor._cdata)
        base = tensor._base
        if base is not None and not isinstance(base, torch.nn.Parameter):
            users[storages[name]._cdata].add(base._cdata)
    # The storage's own Python object counts as one use.
    return [
        name
        for name, storage in storages.items()
        if torch._C._storage_Use_Count(storage._cdata) <= len(users[storage._cdata]) + 1
    ]


def _references(state: Mapping[str, Any], name: str) -> int:
    return sys.getrefcount(state[name])


def refuse_copies(state: Mapping[str, Any]) -> None:
    """Raises for an entry that a module made for its `state_dict`, and that it will never look at again."""
    only_here = {name for name in state if _references(state, name) <= _references({"": object()}, "")}
    tensors = {name: value for name, value in state.items() if _is_tensor(value)}
    for name, tensor in tensors.items():
        if getattr(tensor, "_has_been_cloned", False):
            raise refusal(name, "is a copy that FSDP made, so the model would not change; pass the model itself")
    # Only `state_dict()` gives `_metadata`. With `keep_vars`, the module refers to the entries that are its own.
    if not tensors or not hasattr(state, "_metadata"):
        return
    if any(isinstance(tensor, sys.modules["torch"].nn.Parameter) for tensor in tensors.values()):
        tensors = {name: tensors[name] for name in only_here & tensors.keys()}
    for name in _sole_owners(tensors):
        why = "is a copy that no module holds; pass the module itself, or dict(state) to fill the copies all the same"
        raise refusal(name, why)


class ModuleState:
    """A module's `state_dict`, and the means to hand back the entries that are copies."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self._state = module.state_dict()
        self.tensors = {name: value for name, value in self._state.items() if _is_tensor(value)}
        if not self._state and next(module.parameters(), None) is not None:
            raise refusal("*", "is left out of the module's state_dict, as with FSDP's rank0_only; turn that off")
        own = {self._memory_of(tensor) for tensor in (*module.parameters(), *module.buffers())}
        self._copies = [name for name, tensor in self.tensors.items() if self._memory_of(tensor) not in own]

    @property
    def has_copies(self) -> bool:
        return bool(self._copies)

    @staticmethod
    def _memory_of(tensor: Any) -> object:
        try:
            return _local(tensor).untyped_storage()._cdata
        except RuntimeError:
            return id(tensor)

    def hand_back(self) -> None:
        """After the tensors have been filled. With FSDP, every rank must do this."""
        if not self._copies:
            return
        torch = sys.modules["torch"]
        self._module.load_state_dict(self._state, strict=False)
        now = self._module.state_dict()
        for name in self._copies:
            given, held = (_local(each[name]).reshape(-1).contiguous().view(torch.uint8) for each in (self._state, now))
            if not torch.equal(given, held):
                why = "is not in the module after its load_state_dict; if it is tied to one that differs, untie them"
                raise refusal(name, why)
