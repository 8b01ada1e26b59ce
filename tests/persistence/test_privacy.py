"""A model file does not give back a user's numbers."""

import base64
import re
import zipfile

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import Ridge

import kwikbandit as kb
from kwikbandit.features.rounding import Spreads
from tests.persistence.released.samples import SAMPLES
from tests.persistence.released.write_archive import FOLDER

PHONES = 64_210_000_000 + np.random.default_rng(0).choice(10**7, 3000, replace=False)


class Average:
    """A regressor that is quicker than scikit-learn's."""

    mean = 0.0

    def partial_fit(self, rows, targets):
        self.mean += 0.1 * (float(targets.mean()) - self.mean)

    def predict(self, rows):
        return np.full(len(rows), self.mean)


def numbers_in(data):
    """Every number that can be read from a file: as digits, or as 8 bytes at any offset, in base64 too."""
    found = [np.array(re.findall(rb"\d{6,15}", data), float)]
    for blob in [data, *map(base64.b64decode, re.findall(rb'"bytes","v":"([^"]*)"', data))]:
        for start in range(8):
            words = blob[start:][: max(len(blob) - start, 0) // 8 * 8]
            found += [np.frombuffer(words, np.float64), np.frombuffer(words, np.int64).astype(float)]
    return np.concatenate(found)


class Parities(kb.experts.FiniteClass):
    size = 2

    def picks(self, members, cues):
        return cues[:, :1] % 2 == members


def splits():
    return kb.experts.Stumps.over(pl.DataFrame({"phone": PHONES}))


POLICIES = {
    "default": lambda: None,
    "linucb": lambda: "linucb",
    "regressor": lambda: kb.policies.SquareCB(Average()),
    "estimator": lambda: kb.experts.ILoveToConBandits(kb.experts.Estimator(Ridge(), ["phone"])),
    "stumps": lambda: kb.experts.EpochGreedy(splits()),
    "few stumps": lambda: kb.experts.Exp4(kb.experts.Stumps.over(pl.DataFrame({"phone": PHONES[:20]}))),
    "own class": lambda: kb.experts.ILoveToConBandits(Parities()),
    "rules": lambda: kb.experts.Exp4([lambda context: "ab"[context["phone"] % 2], lambda context: "a"]),
    "kwik": lambda: "kwik",
    "mean": lambda: kb.kwik.ArrivingActions(kb.kwik.Mean()),
}


def file_after_phones(policy):
    bandit = kb.Bandit(["a", "b"], policy=policy, seed=0)
    batch = bandit.choose_many([{"phone": phone} for phone in PHONES.tolist()])
    bandit.learn_many(batch, PHONES % 3 == 0)
    return bandit.to_bytes()


@pytest.mark.parametrize("name", POLICIES)
def test_no_phone_number_is_in_the_file(name):
    assert not np.isin(PHONES, numbers_in(file_after_phones(POLICIES[name]()))).any()


def test_memorisation_keeps_exact_inputs_as_the_manual_says():
    data = file_after_phones(kb.kwik.ArrivingActions(kb.kwik.Memorisation()))
    assert np.isin(PHONES, numbers_in(data)).all()


def test_rows_of_an_old_file_are_rounded_when_it_is_opened():
    sample, rng = SAMPLES["regressor"], np.random.default_rng(0)
    exact = [sample.context(rng)["x"] for _ in range(sample.rounds)]
    with zipfile.ZipFile(FOLDER / "0.1.0.zip") as archive:
        old = archive.read("regressor.kwik")
    assert np.isin(exact, numbers_in(old)).all()
    # The old scaling stays until it is fitted again, and may be centred on one row.
    assert np.isin(exact, numbers_in(kb.Bandit.from_bytes(old, policy=sample.policy()).to_bytes())).sum() <= 1


def rounded(rows):
    spreads, kept = Spreads(max(rows.shape[1], 32)), rows.copy()
    for row in kept:
        row[:], spreads = spreads.round_row(row)
    return kept


def test_rounding_keeps_ten_bits_of_a_number():
    row = [64215551234, 19.9, -1023, 1025.1, 0, 1.7976931348623157e308]
    assert rounded(np.array([row])).tolist() == [[957 * 2**26, 637 / 32, -1023, 1026, 0, row[-1]]]


def test_a_field_that_varies_little_for_its_size_keeps_its_variation(rng):
    rows = np.column_stack([rng.normal(40.7, 0.05, (200, 300)), np.full(200, np.nan)])
    kept = rounded(rows)
    assert np.abs(kept - rows)[10:, :-1].max() <= 0.05 / 10
    assert np.isnan(kept[:, -1]).all()


def test_distant_clusters_keep_a_32nd_of_their_own_spread(rng):
    rows = rng.choice([-36.8485, 1.3521, 51.1515], (1500, 1)) + rng.normal(0, 1e-4, (1500, 1))
    errors = np.abs(rounded(rows) - rows)[-500:]
    assert 1e-4 / 1000 < np.median(errors) < errors.max() < 1e-4 / 8


def test_a_burst_of_one_persons_readings_is_not_a_cluster(rng):
    rows = rng.uniform(-60, 60, (8000, 1))
    rows[-100:] = 51.1515 + rng.normal(0, 1e-4, (100, 1))
    assert np.abs(rounded(rows) - rows)[-100:].min() > 1e-3


def test_the_sums_stop_growing():
    kept, spreads = Spreads(4).round_row(np.full(9, 1234.5))
    assert (spreads.count, set(kept)) == (4, {1234})


def test_thresholds_are_round_numbers_at_any_scale(rng):
    times = 1.7e9 + rng.uniform(0, 100, 3000)
    cuts = kb.experts.Stumps.over(times[:, None], splits=9).cuts
    assert (cuts - 1.7e9).tolist() == list(range(10, 100, 10))
