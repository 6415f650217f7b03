import pytest

from inbounds_common.times import seconds_in

DAY = 86400


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("10s", 10), ("30m", 1800), ("1.5H", 5400), ("2w", 14 * DAY), ("90", 90 * DAY), (" 90 days", 90 * DAY)],
)
def test_a_duration_is_read_as_people_write_it(text, seconds):
    assert seconds_in(text) == seconds


@pytest.mark.parametrize("text", ["", "soon", "-1d", "3 months", "1e9", "20260312"])
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="such as 90d"):
        seconds_in(text)
