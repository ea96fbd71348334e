"""The examples in the docstrings run, and print what they say."""

import doctest
import importlib
import inspect
from pathlib import Path

import pytest
import torch

import adversharing as ash
from adversharing import chat, estimators, intent

ROOT = Path(ash.__file__).parents[1]
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted(ROOT.glob("adversharing/**/*.py"))
    if ">>>" in path.read_text("utf-8")
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MODULES)
def test_a_module_s_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"ash": ash, "torch": torch}
    failed, attempted = doctest.testmod(importlib.import_module(name), globs=names)
    assert attempted > failed == 0


@pytest.mark.parametrize("package", [ash, ash.functional, ash.nn, estimators, intent, chat])
def test_whatever_users_call_has_an_example(package):
    results = {"AdaptationCheck", "MixChange", "ProbeResult", "IntentScores", "ChatScores"}
    for name in set(package.__all__) - results:
        public = getattr(package, name)
        is_result = isinstance(public, type) and issubclass(public, tuple)
        assert is_result or inspect.ismodule(public) or ">>>" in public.__doc__, name
