from typing import Any

from numpy.typing import NDArray

from hetreg._types import Codes

def code_words(values: NDArray[Any]) -> tuple[Codes, NDArray[Any]]: ...
def code_objects(values: list[Any]) -> tuple[Codes, list[Any]]: ...
