"""The public names, as docs/reference/api.md lists them."""

import inspect
import pkgutil
import re

from support.outside import CHECKOUT
from support.sources import classes

ROWS = re.findall(r"^\| (`.*) \| (.*) \|$", (CHECKOUT / "docs/reference/api.md").read_text(), re.MULTILINE)


def quoted(cell):
    return re.findall(r"`([^`]+)`", cell)


def documented_names():
    """Return the names that can be imported, by module."""
    return {quoted(first)[0]: quoted(names) for first, names in ROWS if first.startswith("`checkrein.")}


def documented_classes():
    """Yield each class's name, its `module:name`, whether users may call it, and its public members."""
    places = dict(classes())
    places |= {name: module for module, names in documented_names().items() for name in names}
    for first, members in ROWS:
        for name, call in re.findall(r"(?:^|, )`(\w+)(\(\.\.\.\))?`", first):
            yield name, f"{places[name]}:{name}", bool(call), quoted(members)


def callables():
    """Return `module:name` for each function, method and class that users may call."""
    names = [f"{module}:{name}" for module, names in documented_names().items() for name in names]
    names += [f"{place}.{member}" for _, place, _, members in documented_classes() for member in members]
    constructors = [place for _, place, is_callable, _ in documented_classes() if is_callable]
    return constructors + list(filter(_is_function, names))


def _is_function(name):
    try:
        return inspect.isfunction(value := pkgutil.resolve_name(name)) or inspect.ismethod(value)
    except AttributeError:  # an attribute that only instances have
        return False
