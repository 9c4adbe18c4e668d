"""The types in public signatures, by which a result has the type of its input."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray


class AnyArray(Protocol):
    """An array of any library."""

    @property
    def shape(self) -> Any:
        """Its sizes."""

    @property
    def dtype(self) -> Any:
        """Its type."""


if TYPE_CHECKING:  # Before Python 3.13, only type checkers know of defaults.
    from typing_extensions import TypeVar

    ArrayT = TypeVar("ArrayT", bound=AnyArray, default=NDArray[Any])
else:
    from typing import TypeVar

    ArrayT = TypeVar("ArrayT", bound=AnyArray)

Plain: TypeAlias = complex | np.number[Any] | np.bool_ | Sequence[Any]
"""A number or a list. By themselves they give a NumPy array."""

Operand: TypeAlias = AnyArray | Plain | None
Axes: TypeAlias = int | tuple[int, ...] | None
