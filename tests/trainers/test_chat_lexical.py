import math

import numpy as np
import pytest

from adversharing.chat.lexical import Overlaps


def test_overlaps_are_tf_idf_cosines_within_each_sample():
    texts = ["", "a b", "b c", "mounting", "a mounted", "b"]
    rarities = {"en": {"a": 1.0, "b": 2.0, "": 3.0}}
    found = Overlaps(texts, ["en"] * 6, rarities).between(
        np.array([[1, 3], [5, 0]]), np.array([[2, 4, 0], [1, 1, 3]])
    )
    expected = np.zeros((2, 2, 3, 3))
    expected[0, 0, 0] = 4 * 4 / math.sqrt(5 * 13), 0, math.log1p(4 / 20)
    expected[0, 0, 1] = 4 * 1 / math.sqrt(5 * 10), 0, math.log1p(1 / 20)
    expected[0, 1, 1] = 0, 4, 0  # only their beginnings are alike
    expected[1, 0, :2] = 4 * 4 / math.sqrt(4 * 5), 0, math.log1p(4 / 20)
    assert found == pytest.approx(expected)
