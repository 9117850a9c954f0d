"""Each criterion, the loop and the guesser, against answers worked out the long way."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel
from support import make_rows, with_ones

from emcm_plugin.committee.guesser import Guesser
from emcm_plugin.selection import least_squares, variance, witnesses
from emcm_plugin.selection.clusters import LargestCluster
from emcm_plugin.selection.coverage import Coverage
from emcm_plugin.selection.greedy import Batch, Blend
from emcm_plugin.selection.rationing import Rationed
from emcm_plugin.selection.ridge import RidgeRisk
from emcm_plugin.selection.roles import Roles

X, Y = make_rows(60)
LABELLED, PENDING, CANDIDATES = np.arange(15), np.arange(15, 18), np.arange(18, 50)
MASS, DOUBT = np.random.default_rng(1).random((2, 60))
MASS /= MASS.sum()
ROLES = Roles(LABELLED, PENDING, CANDIDATES, MASS, MASS)  # the last ten rows only witness


def assert_gains(criterion, literal, rtol=1e-7):
    """Compare the open candidates' gains with `literal(known rows, row)`, pick after pick."""
    known = [*LABELLED, *PENDING]
    for pick in (4, 20, 9, None):
        is_open = ~np.isin(CANDIDATES, known)
        expected = [literal(known, row) for row in CANDIDATES[is_open]]
        np.testing.assert_allclose(criterion.gains()[is_open], expected, rtol=rtol, atol=1e-12)
        if pick is not None:
            criterion.add(pick)
            known.append(CANDIDATES[pick])


def gaps(known):
    return np.min([((X - X[row]) ** 2).sum(axis=1) for row in known], axis=0)


@pytest.mark.parametrize("favour_far", [False, True])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_coverage_is_the_fall_in_weighted_distance(favour_far, convert):
    def literal(known, row):
        fall = MASS * DOUBT @ (gaps(known) - gaps([*known, row]))
        return np.sqrt(fall * DOUBT[row] * gaps(known)[row]) if favour_far else fall

    assert_gains(Coverage(convert(X), ROLES, DOUBT, favour_far=favour_far), literal)


def test_a_sample_of_witnesses_gives_the_whole_sum_on_average(monkeypatch):
    expected = Coverage(X, ROLES, DOUBT, favour_far=False).gains()
    monkeypatch.setattr(witnesses, "MAX_WITNESSES", 10)
    rng = np.random.default_rng(0)
    monkeypatch.setattr(witnesses, "tie_keys", lambda rows, _: rng.random(len(rows)) * 2.0**64)
    found = [Coverage(X, ROLES, DOUBT, favour_far=False).gains() for _ in range(2000)]
    assert np.std(found, axis=0).max() > 0.2 * expected.mean()
    np.testing.assert_allclose(np.mean(found, axis=0), expected, rtol=0.15)


def test_least_squares_against_actual_refits(monkeypatch):
    """With one guess there is no noise term, and the rule is exact."""
    monkeypatch.setattr(least_squares, "_PRIOR_ROWS", 0)
    design = with_ones(X)

    def fit(rows):
        return design @ np.linalg.lstsq(design[rows], Y[rows], rcond=None)[0]

    def literal(known, row):
        return MASS @ ((fit(known) - Y) ** 2 - (fit([*known, row]) - Y) ** 2)

    basis, errors = least_squares.orthonormal_basis(design, MASS), Y - fit(LABELLED)
    criterion = least_squares.LeastSquares(basis, errors[None, :, None], ROLES, np.ones(15))
    assert_gains(criterion, literal, rtol=1e-6)


def test_least_squares_credits_the_variance_that_a_label_removes(monkeypatch):
    monkeypatch.setattr(least_squares, "_PRIOR_ROWS", 0)
    basis = least_squares.orthonormal_basis(with_ones(X), MASS)

    def variance(rows):
        return np.trace(np.linalg.inv(basis[rows].T @ basis[rows]))

    # Members that differ only by a sign, on rows of no mass, leave just the noise term.
    errors = np.zeros((2, 60, 1))
    errors[:, CANDIDATES] = np.array([1, -1])[:, None, None]
    roles = Roles(LABELLED, PENDING, CANDIDATES, *np.zeros((2, 60)))
    known = [*LABELLED, *PENDING]
    expected = [(variance(known) - variance([*known, row])) / 2 for row in CANDIDATES]
    found = least_squares.LeastSquares(basis, errors, roles, np.ones(15)).gains()
    np.testing.assert_allclose(found, expected)


def test_ridge_risk_against_the_covariance_of_actual_refits():
    design, penalties, prior = with_ones(make_rows(60, 25)[0]), np.append(0, np.full(25, 0.3)), 2.0

    def risk(rows):
        A = design[rows]
        fit = design @ np.linalg.solve(A.T @ A + np.diag(penalties), A.T)
        missed = (design - fit @ A)[:, 1:]
        return MASS @ (prior * (missed**2).sum(axis=1) + fit**2 @ DOUBT[rows])

    criterion = RidgeRisk(design, penalties, prior, DOUBT, ROLES, np.ones(15))
    assert_gains(criterion, lambda known, row: risk(known) - risk([*known, row]), rtol=1e-6)


KERNEL = rbf_kernel(X, gamma=0.1)


def posterior():
    return variance.Posterior(lambda some, others: KERNEL[some][:, others], 60, 0.01, LABELLED)


def kriging_weights(rows):
    return np.linalg.solve(KERNEL[rows][:, rows] + 0.01 * np.eye(len(rows)), KERNEL[rows])


@pytest.mark.parametrize("picks_between_sums", [2, 16])
def test_variance_reduction_against_actual_conditioning(picks_between_sums, monkeypatch):
    monkeypatch.setattr(variance, "_PICKS_BETWEEN_SUMS", picks_between_sums)
    weights = MASS * DOUBT * (np.arange(60) >= 18)

    def total(rows):
        return weights @ (1 - (KERNEL[rows] * kriging_weights(rows)).sum(axis=0))

    criterion = variance.VarianceReduction(posterior(), ROLES, DOUBT)
    assert_gains(criterion, lambda known, row: total(known) - total([*known, row]))


def test_surprise_against_actually_leaving_each_label_out():
    labels, ratios = Y[:15] - Y[:15].mean(), []
    for row in LABELLED:
        rest = np.delete(LABELLED, row)
        weights = kriging_weights(rest)[:, row]
        ratios.append(
            (labels[row] - weights @ labels[rest]) ** 2 / (1.01 - weights @ KERNEL[rest, row])
        )
    squares = kriging_weights(LABELLED) ** 2
    expected = ratios @ squares / squares.sum(axis=0)
    np.testing.assert_allclose(posterior().surprise(Y[:15, None])[:, 0], expected, rtol=1e-6)


def test_largest_cluster_against_a_literal_loop():
    def literal(known, row):
        squares = np.array([((X[CANDIDATES] - X[centre]) ** 2).sum(axis=1) for centre in known])
        cluster, gap = squares.argmin(axis=0), squares.min(axis=0)
        largest = max(range(len(known)), key=lambda centre: gap[cluster == centre].sum())
        return gap[row - 18] * (cluster[row - 18] == largest)

    assert_gains(LargestCluster(X[CANDIDATES], X[:18]), literal)


class Fixed:
    def __init__(self, *gains):
        self.values, self.added = np.array(gains, dtype=float), []

    def gains(self):
        return self.values

    def add(self, candidate):
        self.added.append(candidate)


def test_the_loop_takes_gain_times_chance_for_the_money():
    chances, costs = np.array([1, 0.1, 1, 1, 1, 1]), np.array([4.0, 1, 1, 2, 1, 1])
    criterion = Fixed(8, 9, 3, 5, 0.5, 99)
    batch = Batch(np.array([0, 0, 0, 0, 0, -1]), chances, costs, budget=5)
    batch.fill(criterion, 6)
    # By 3, 2.5, 2, 0.9 and 0.5 for the money; the third no longer fits.
    assert batch.picks == criterion.added == [2, 3, 1, 4]
    np.testing.assert_allclose(batch.gains, [3, 5, 0.9, 0.5])


def test_the_loop_uses_up_lower_tiers_first_and_prefers_cheap_harm():
    batch = Batch(np.array([1, 0, 0]), costs=np.array([1.0, 9, 1]))
    batch.fill(Fixed(5, -1, -1), 3)
    assert batch.picks == [2, 1, 0]


def test_a_rationed_group_gets_its_quota_evenly():
    def batch_with(explorer, *gains):
        batch = Batch(np.zeros(7, dtype=int))
        batch.fill(Rationed(Fixed(*gains), np.array([4, 5, 6]), 2, 4, explorer), 4)
        return batch.picks

    assert batch_with(Fixed(1, 3, 2), 9, 8, 7, 6, 99, 99, 99) == [0, 5, 1, 6]
    assert batch_with(None, 9, 8, 7, 6, 2, 1, 3) == [0, 6, 1, 4]
    assert batch_with(None, 9, 8, 7, 6, 99, 98, 97) == [4, 5, 6, 0]


def test_a_blend_measures_each_criterion_against_its_own_best():
    parts = [Fixed(1000, 500, 0, 0), Fixed(0, 1, 2, 20)]
    blend = Blend(parts, [1, 3], typical=np.arange(4) < 3)
    blend.add(1)
    np.testing.assert_allclose(blend.gains(), [1, 2, 3, 30])
    assert [part.added for part in parts] == [[1], [1]]


def guesser(rows, labels, weights=None):
    weights = np.ones(len(labels)) if weights is None else weights
    return Guesser(rows, labels, weights, 20, np.random.default_rng(0), None)


def test_each_guess_is_the_mean_of_the_labels_that_share_its_leaf():
    grid = np.array([[a, b] for a in (0.0, 1) for b in (0.0, 1)])
    cell = np.arange(40) % 4
    labels = (np.array([0, 5, 5, 0])[cell] + Y[:40] / 10)[:, None]  # no linear trend explains this
    weights = np.random.default_rng(0).uniform(0.5, 1.5, 40)
    means = [np.average(labels[cell == k, 0], weights=weights[cell == k]) for k in range(4)]
    guesses = guesser(grid[cell], labels, weights).guess(grid)
    np.testing.assert_allclose(guesses[:, :, 0], np.tile(means, (20, 1)), atol=1e-3)


def test_half_of_the_guesses_extrapolate_a_trend():
    labels = X[:, :1] * 3 + 7
    guesses = guesser(X, labels).guess(np.array([[10.0, 0, 0, 0, 0]]))[:, 0, 0]
    np.testing.assert_allclose(guesses[1::2], 37, atol=0.1)
    assert guesses[::2].max() <= labels.max()


def test_a_guess_does_not_depend_on_the_other_rows_asked_about():
    fitted = guesser(X[:40], Y[:40, None])
    np.testing.assert_allclose(fitted.guess(X[50:]), fitted.guess(X)[:, 50:])
    assert fitted.by_importance(X).var(axis=0).sum() == pytest.approx(20)
