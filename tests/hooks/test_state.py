from hypothesis import given
from hypothesis import strategies as st

from mlflow_export.hooks.state import PREFIX, State, parse_state
from mlflow_export.tracking import tags

_HASH = st.text("0123456789abcdef", min_size=1, max_size=16)
_TEXT = st.text(st.characters(exclude_characters="\0")) | st.just("x [stamp=00 attempts=9]")


@given(
    st.builds(
        State,
        st.sampled_from(["running", "verified", "unsupported", "mismatch", "failed"]),
        _TEXT,
        _HASH,
        st.lists(_HASH, max_size=4).map(tuple),
        st.integers(0, 10**6),
        st.none() | st.integers(1, 2**32),
        st.none() | _HASH,
        st.integers(1, 99),
    )
)
def test_a_state_is_read_back_whatever_its_reason_says(state):
    assert parse_state(str(state)) == state


def test_a_long_reason_fits_a_tag_and_keeps_the_place_of_the_log():
    tag = str(State("failed", "why " * 9000 + "Full log: run 7", "ab"))
    assert len(tag) < 5000 and "Full log: run 7" in tag


def test_a_tag_that_was_typed_by_hand_is_no_state():
    assert parse_state("verified") is None
    assert parse_state("failed: x [stamp=ab retry=soon]") is None


def test_a_status_tag_cannot_pass_for_a_pointer():
    assert not PREFIX.startswith(tags.PREFIX) and PREFIX.isidentifier()
