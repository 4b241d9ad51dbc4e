"""A pytest plugin: doctests that write files do so in a temporary directory."""

import pytest


@pytest.fixture(autouse=True)
def run_doctest_in_temporary_directory(request, monkeypatch):
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(request.getfixturevalue("tmp_path"))
