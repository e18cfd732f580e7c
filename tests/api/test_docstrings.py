"""An editor's tooltip is enough to call a public function."""

import inspect
import pkgutil
import re

import pytest

from support.public_api import callables

pytestmark = pytest.mark.one_engine


@pytest.mark.parametrize("name", callables())
def test_a_public_docstring_names_every_parameter(name):
    value = pkgutil.resolve_name(name)
    function = value.__init__ if inspect.isclass(value) else value
    docstring = (value.__doc__ or "") + ((function.__doc__ or "") if function is not value else "")
    parameters = [each for each in inspect.signature(function).parameters if each != "self"]
    assert docstring
    assert [each for each in parameters if not re.search(rf"^ +\**{each}:", docstring, re.MULTILINE)] == []
