from collections.abc import Callable

cpu: dict[str, Callable[[dict[str, int], int], None]]
cuda: dict[str, Callable[[dict[str, int], int, int], None]]
cuda_architectures: str
compiler: str
isas: list[str]
outruns_blas: bool
attention_tile: int
tape_width: int
gradient_width: int

def prefer_huge_pages(start: int, size: int, /) -> None: ...
def borrow_threads(parallel_for: int, get_num_threads: int, /) -> None: ...
