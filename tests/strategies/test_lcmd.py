"""LCMD, against literal loops."""

import numpy as np
from sklearn.linear_model import Ridge
from support import make_rows, picks

import emcm_plugin as emcm
from emcm_plugin.strategies.lcmd import LargestCluster


def test_lcmd(data):
    X, y, pool = data
    X, y = X[:15], y[:15]
    model = Ridge().fit(X, y)
    members = emcm.bootstrap_committee(model, X, y, n_members=10, random_state=0)

    def coordinates(rows):
        votes = np.column_stack([member.predict(rows) for member in members])
        return votes - votes.mean(axis=1, keepdims=True)

    points, centres, expected = coordinates(pool), list(coordinates(X)), []
    for _ in range(10):
        squares = np.array([[np.sum((p - c) ** 2) for c in centres] for p in points])
        owner, gap = squares.argmin(axis=1), squares.min(axis=1)
        largest = max(range(len(centres)), key=lambda c, o=owner, g=gap: g[o == c].sum())
        expected.append(int(np.argmax(gap * (owner == largest))))
        centres.append(points[expected[-1]])
    assert picks(emcm.lcmd_sampling, model, pool, X, y, n=10) == expected


def test_largest_cluster_against_a_literal_loop():
    cells = make_rows(80, 3)[0]
    known, rows = list(cells[:15]), cells[15:]
    criterion = LargestCluster(rows, cells[:15])
    for pick in (4, 20, 9):
        squares = np.array([((rows - centre) ** 2).sum(axis=1) for centre in known])
        cluster, gap = squares.argmin(axis=0), squares.min(axis=0)
        expected = gap * (cluster == np.bincount(cluster, gap).argmax())
        np.testing.assert_allclose(criterion.gains()[gap > 0], expected[gap > 0])
        criterion.add(pick)
        known.append(rows[pick])
