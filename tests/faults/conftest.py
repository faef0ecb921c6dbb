import pytest

pytest.register_assert_rewrite("pools")

from pools import Pool  # noqa: E402


@pytest.fixture
def site(tmp_path_factory):
    """A pool that is not founded yet. Messages quote its paths, so they must not hold the words of a test's name."""
    with Pool(tmp_path_factory.mktemp("pool")) as unfounded:
        yield unfounded


@pytest.fixture
def pool(site):
    """A coordinator with no peers."""
    site.found()
    return site


@pytest.fixture
def lone(pool):
    """A coordinator with one peer of `warmgrid up`."""
    pool.run("up", "--peers", 1, "--cpus", 1)
    return pool
