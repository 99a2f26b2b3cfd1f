"""Finding a system's YAML file."""

import errno
import os

import pytest

from sayso.core.config import find_config_file


def test_unreadable_config_file_does_not_fall_back_to_builtin(tmp_path, monkeypatch):
    unreadable, original_stat = tmp_path / "conf" / "system.yaml", os.stat
    (tmp_path / "system.yaml").touch()

    def stat(path, **options):  # file modes do not restrict root
        if path == unreadable:
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return original_stat(path, **options)

    monkeypatch.setattr(os, "stat", stat)
    with pytest.raises(PermissionError, match="conf/system"):
        find_config_file("system", [unreadable.parent, tmp_path])
