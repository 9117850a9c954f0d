"""Query by committee, against the variance of EMCM's own committee."""

import numpy as np
from sklearn.linear_model import Ridge
from support import picks

import emcm_plugin as emcm


def test_qbc_is_the_variance_of_the_same_committee(data):
    X, y, pool = data
    model = Ridge().fit(X, y)
    members = emcm.bootstrap_committee(model, X, y, random_state=0)
    expected = np.var([member.predict(pool) for member in members], axis=0)
    np.testing.assert_allclose(emcm.committee_variance(model, pool, committee=members), expected)
    assert picks(emcm.qbc_sampling, model, pool, X, y) == np.argsort(-expected)[:5].tolist()
