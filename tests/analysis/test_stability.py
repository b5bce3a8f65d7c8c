import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from paperkit.analysis.stability import Mixture, find_centres, nearest, separate_groups, stability


def cloud(gap, size=900):
    return np.random.default_rng(0).normal(size=(size, 6)) + gap * np.eye(6)[np.arange(size) % 3]


def test_real_clusters_come_back_and_cuts_of_a_ball_do_not():
    apart, ball = (stability(points, Mixture.fit(points, 3, 0), 0) for points in (cloud(6), cloud(0)))
    assert apart.min() > 0.95 > 0.7 > ball.mean()


@pytest.mark.parametrize("count", [3, 5, 8])
def test_a_valley_tells_groups_from_a_continuum(count):
    assert separate_groups(cloud(6), count, 0) == 3
    assert separate_groups(cloud(0), count, 0) == 1
    assert separate_groups(cloud(0) * [10, 1, 1, 1, 1, 1], count, 0) == 1  # its cuts are stable, and still no groups


def test_a_direction_that_varies_within_groups_does_not_cut_them():
    points, truth = cloud(5) * [1, 1, 1, 6, 1, 1], np.arange(900) % 3
    assert adjusted_rand_score(truth, nearest(points, find_centres(points, 3, 0))) < 0.5
    assert adjusted_rand_score(truth, Mixture.fit(points, 3, 0).clusters(points)) > 0.95


def test_too_few_different_points_give_fewer_clusters():
    points = np.repeat(np.eye(2), [30, 10], axis=0)
    assert Mixture.fit(points, 4, 0).clusters(points).tolist() == [0] * 30 + [1] * 10
    assert len(Mixture.fit(points[:30], 4, 0).centres) == 1
