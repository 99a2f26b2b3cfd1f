"""Deprecation warnings from this project's code are errors, in the tests and in their subprocesses."""

import subprocess
import sys
import warnings

import pytest

CASES = [
    ("DeprecationWarning", "sayso", True),
    ("DeprecationWarning", "sayso.fusion.fusers", True),
    ("DeprecationWarning", "__main__", True),
    ("DeprecationWarning", "<run_path>", True),  # a stage script
    ("FutureWarning", "sklearn.svm._base", True),  # scikit-learn attributes a deprecated argument to its own module
    ("DeprecationWarning", "some_library", False),
]


@pytest.mark.parametrize(("category", "module", "is_error"), CASES)
def test_warning_filter_raises_unless_warning_is_library_internal(category, module, is_error):
    code = f"import warnings; warnings.warn_explicit('obsolete', {category}, 'file.py', 1, {module!r})"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (process.returncode, f"{category}: obsolete" in process.stderr) == (is_error, is_error)
    with pytest.raises(Warning, match="obsolete") if is_error else warnings.catch_warnings(record=True):
        exec(code)


def test_warning_filter_raises_for_deprecation_in_test_code():
    with pytest.raises(DeprecationWarning):
        warnings.warn("obsolete", DeprecationWarning, stacklevel=1)
