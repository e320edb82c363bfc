import pytest

from support.github import GitHub
from support.repos import Repos


@pytest.fixture
def repos(world):
    return Repos(world)


@pytest.fixture
def github(repos):
    github = GitHub(repos)
    yield github
    github.close()
    assert not github.faults
