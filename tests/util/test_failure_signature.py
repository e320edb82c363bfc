"""Signatures are stored, so these values, which version 1 gave, must stay."""

import pytest

from loopcron.util.failure_signature import digest, failure_signature, for_alert

CASES = [
    ("3 failed in 0.52s at 08:00:01, /tmp/a1x 0xdeadbeef", "d1d11e6d79591c2c", "78b76fb604115b7e"),
    ("Mon Mar  2 request 3f2a9c1e-77b0: HTTP 503", "98a4641f90df9e11", "c9f35f41e5130067"),
    ("a\n[... 12 characters cut ...]\nb\nThe judge adds: thin", "6e2ee46d078c777b", "fb8e20fc2e4c3f24"),
    ("No readable verdict. It printed: hello", "f8d2751876ba92c1", "29d6d9974ec5de02"),
]


@pytest.mark.parametrize(("text", "between_rounds", "between_runs"), CASES)
def test_stored_signatures_keep_their_values(text, between_rounds, between_runs):
    assert (failure_signature(text), digest(for_alert(text))) == (between_rounds, between_runs)
