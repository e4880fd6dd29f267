import numpy as np
import pytest

from hetreg import DataError
from hetreg._data.labels import factorize
from hetreg._data.levels import code_column
from hetreg._kernels.column import constant
from hetreg._kernels.rows import Rows


@pytest.mark.parametrize("known", [["c", "x", "a"], {"c": 0, "x": 1, "a": 2}])
def test_known_levels_are_a_list_or_a_dict(known):
    labels = factorize(["a", "b", None, "c"], "g")
    assert labels.positions_in(known).tolist() == [2, -1, 0]
    codes = np.empty(4)
    Rows(4, [code_column(labels, known, "g", False)], constant(0)).evaluate(0, 4, codes)
    assert codes[[0, 3]].tolist() == [2, 0]
    assert np.isnan(codes[[1, 2]]).all()
    with pytest.raises(DataError, match=r"'b'.*it knows 'c', 'x', 'a'"):
        code_column(labels, known, "g", True)
