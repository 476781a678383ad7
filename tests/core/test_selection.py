import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from service.core.selection import select_least


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 9), max_size=60), st.data())
def test_the_least_keys_come_first_with_their_sources(values, data):
    count = data.draw(st.integers(0, len(values)))
    keys, sources = np.array(values, float), np.arange(len(values))
    select_least(keys, sources, count)
    assert sorted(keys[:count]) == sorted(values)[:count]
    assert sorted(sources) == list(range(len(values)))
    assert keys.tolist() == [values[source] for source in sources]
