from collections.abc import Callable
from typing import Any

from torch import Tensor

cpu: dict[str, Callable[[Tensor, dict[str, object], int], Any]]
cuda: dict[str, Callable[[Tensor, dict[str, object], int], None]]
cuda_architectures: str
compiler: str
isas: list[str]
is_amd: bool
attention_tile: int
saved_per_unit: int
gradients_per_unit: int

def prefer_huge_pages(start: int, size: int, /) -> None: ...
def learn_tensors(tensor: type[Tensor], exchange: object | None, /) -> None: ...
def borrow_threads(parallel_for: int, get_num_threads: int, /) -> None: ...
def why_unusable(device: int, /) -> str: ...
