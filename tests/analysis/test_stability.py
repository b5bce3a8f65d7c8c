import numpy as np
import pytest

from paperkit.analysis.stability import find_centres, separate_groups, stability


def cloud(gap, size=900):
    return np.random.default_rng(0).normal(size=(size, 6)) + gap * np.eye(6)[np.arange(size) % 3]


def test_real_clusters_come_back_and_cuts_of_a_ball_do_not():
    apart, ball = (stability(points, find_centres(points, 3, 0), 0) for points in (cloud(6), cloud(0)))
    assert apart.min() > 0.95 > 0.7 > ball.mean()


@pytest.mark.parametrize("count", [3, 5, 8])
def test_a_valley_tells_groups_from_a_continuum(count):
    assert separate_groups(cloud(6), count, 0) == 3
    assert separate_groups(cloud(0), count, 0) == 1
    assert separate_groups(cloud(0) * [10, 1, 1, 1, 1, 1], count, 0) == 1  # its cuts are stable, and still no groups
