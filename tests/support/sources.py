"""The project's own source files, for tests of its structure."""

import ast
import functools

from support.outside import CHECKOUT

PACKAGES = sorted(marker.parent.name for marker in CHECKOUT.glob("*/py.typed"))


@functools.cache
def modules():
    """Return each module's syntax tree, by its dotted name."""
    paths = [path for package in PACKAGES for path in (CHECKOUT / package).rglob("*.py")]
    return {
        ".".join(("checkrein", *path.relative_to(CHECKOUT).with_suffix("").parts)).removesuffix(".__init__"): ast.parse(
            path.read_bytes()
        )
        for path in paths
    }


@functools.cache
def classes():
    """Return the name and the module of every class."""
    return [
        (node.name, module)
        for module, tree in modules().items()
        for node in ast.walk(tree)
        if isinstance(node, ast.ClassDef)
    ]
