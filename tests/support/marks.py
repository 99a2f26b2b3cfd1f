"""Marks that several test modules share."""

import pytest

# For a test that forks deliberately. A pytest-xdist worker always has a second thread.
allow_fork = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")
