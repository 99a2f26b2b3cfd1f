import pytest


@pytest.fixture
def save_file(tmp_path):
    """Return a function that writes bytes to a file in `tmp_path` and returns its path."""

    def write_content(content, name="é a:1.WAV"):
        (tmp_path / name).write_bytes(content)
        return str(tmp_path / name)

    return write_content
