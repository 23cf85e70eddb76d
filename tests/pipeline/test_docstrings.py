"""The examples in docstrings run and give what they show."""

import doctest
import importlib

import pytest

from helpers import ROOT

SOURCE = ROOT / "src"
MODULES = sorted(
    ".".join(file.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")
    for file in SOURCE.rglob("*.py")
    if ">>> " in file.read_text("utf-8")
)


@pytest.mark.parametrize("name", MODULES)
def test_examples_give_the_output_shown(name):
    result = doctest.testmod(importlib.import_module(name))
    assert result.attempted
    assert not result.failed
