"""Files that appear whole or not at all."""

import errno
import os

import pytest

import steelyard as sy
from steelyard.utils.atomic import atomic_write


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(sy.InputError, match="device or a pipe"), atomic_write(tmp_path / "pipe") as scratch:
        scratch.write_text("x")
    assert (tmp_path / "pipe").is_fifo()


def test_a_file_system_without_fsync_is_written_to_and_a_failing_one_is_not(tmp_path, monkeypatch):
    def write(code):
        def fsync(_):
            raise OSError(code, os.strerror(code))

        monkeypatch.setattr(os, "fsync", fsync)
        with atomic_write(tmp_path / "file") as scratch:
            scratch.write_text(errno.errorcode[code])

    write(errno.EINVAL)
    with pytest.raises(OSError, match="Input/output"):
        write(errno.EIO)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["EINVAL"]
