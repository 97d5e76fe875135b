"""Type aliases."""

from os import PathLike
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Json: TypeAlias = dict[str, Any]
AnyPath: TypeAlias = str | PathLike[str]
