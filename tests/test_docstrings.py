"""The examples in the docstrings run, and print what they say."""

import doctest
import importlib
from pathlib import Path

import pytest
import torch

import adversharing as ash

ROOT = Path(ash.__file__).parents[1]
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted(ROOT.glob("adversharing/**/*.py"))
    if ">>>" in path.read_text("utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_a_module_s_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"ash": ash, "torch": torch}
    failed, attempted = doctest.testmod(importlib.import_module(name), globs=names)
    assert attempted > failed == 0
