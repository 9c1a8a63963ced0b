import numpy as np

from engraft.training.whitening import Whitening


def test_a_direction_that_all_gradients_share_is_shortened():
    rng, whitening = np.random.default_rng(0), Whitening(8, 0.005)
    for _ in range(50):
        whitening.observe((rng.standard_normal((100, 8)) * [10, *[1] * 7]).astype(np.float32))
    shared, *others = np.diag(whitening.matrix)
    assert 10 * shared < min(others)


def test_no_gradients_or_ones_that_are_not_finite_change_nothing():
    whitening = Whitening(4, 0.1)
    whitening.observe(np.zeros((0, 4), np.float32))
    whitening.observe(np.full((3, 4), np.nan, np.float32))
    assert (whitening.matrix == np.eye(4)).all()
    assert not whitening.arrays["scatter"].any()
