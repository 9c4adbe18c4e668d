"""torch's private names, which any release may drop. None of them is looked up at import."""

import warnings
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch

from xscan.interop.versions import lost

FEATURES = {
    "_dynamo.variables": "users' operators under torch.compile",
    "_C._AutoDispatchBelowAutograd": "torch.compile and torch.export",
    "_C._are_functorch_transforms_active": "the transforms of torch.func",
    "_C._functorch.is_batchedtensor": "forward mode",
    "_C._functorch.is_legacy_batchedtensor": "forward mode",
    "_C._functorch.unwrap_if_dead": "forward mode and higher derivatives",
    "_C._is_fwd_grad_enabled": "forward mode",
    "_C._is_tracing": "torch.jit.trace",
    "_C._len_torch_dispatch_stack": "dispatch modes",
    "autograd.forward_ad._current_level": "torch.compile",
    "autograd.forward_ad._set_fwd_grad_enabled": "forward mode and torch.compile",
}
"""What is lost with each name."""


def private(name: str) -> Any:
    """Return one of the names above, or raise an error that says which feature is lost."""
    try:
        return attrgetter(name)(torch)
    except AttributeError:
        raise lost(torch, f"torch.{name}", FEATURES[name]) from None


def probe(name: str) -> Callable[[], Any]:
    """Return a test for a feature's being in use, which every call makes.

    Without the name, plain calls must go on: the test then says no, after a warning.
    """
    try:
        test: Callable[[], Any] = private(name)
    except RuntimeError as error:
        warnings.warn(str(error), RuntimeWarning, stacklevel=2)
        return lambda: False
    return test
