import re

from hypothesis import given
from hypothesis import strategies as st

from commonadk.engine.crew.names import distinct_names


@given(st.lists(st.text(max_size=80) | st.sampled_from(["a-b", "a_b", "a b", "n" * 64, "n" * 65]), max_size=8))
def test_any_names_become_distinct_and_legal(names):
    derived = distinct_names(names)
    assert len(set(derived)) == len(names)
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in derived)


def test_legal_names_stay_as_they_are():
    assert distinct_names(["delegate_to_a-b", "delegate_to_a_b"]) == ["delegate_to_a-b", "delegate_to_a_b"]
