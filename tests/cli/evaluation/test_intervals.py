from math import comb

import pytest

from inbounds.evaluation.report import paired_change, share


@pytest.mark.parametrize(
    ("right", "count", "low", "high"), [(5, 10, 0.2366, 0.7634), (0, 20, 0, 0.1611), (20, 20, 0.8389, 1)]
)
def test_known_wilson_intervals(right, count, low, high):
    estimate = share([1] * right + [0] * (count - right))
    assert estimate == pytest.approx((right / count, low, high), abs=1e-4)


@pytest.mark.parametrize(("gain", "loss"), [(0.02, 0.02), (0.15, 0.05), (0.3, 0), (0.2, 0.4)])
def test_the_paired_interval_holds_the_true_change_as_often_as_it_says(gain, loss):
    """Exact: every outcome of 30 cases, weighted by its chance."""
    count, covered = 30, 0
    for gained in range(count + 1):
        for lost in range(count - gained + 1):
            same = count - gained - lost
            chance = comb(count, gained) * comb(count - gained, lost)
            chance *= gain**gained * loss**lost * (1 - gain - loss) ** same
            before, after = [0] * gained + [1] * (lost + same), [1] * gained + [0] * lost + [1] * same
            change = paired_change(before, after)
            covered += chance * (change.low <= gain - loss <= change.high)
    assert covered > 0.93


def test_pairing_sees_a_change_that_the_two_intervals_hide():
    before, after = [0] * 25 + [1] * 25, [0] * 17 + [1] * 33
    assert share(after).low < share(before).high
    assert paired_change(before, after).low > 0


def test_a_few_cases_that_agree_do_not_prove_the_setups_equal():
    change = paired_change([1, 0, 1], [1, 0, 1])
    assert change.value == 0 and change.low < -0.5 and change.high > 0.5
