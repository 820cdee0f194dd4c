import signal

import pytest

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with Ctrl-C ignored.


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
