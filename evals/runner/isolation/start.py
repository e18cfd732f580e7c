"""The script that a trial process starts with: `python -P start.py TREE ROOT`.

The process imports checkrein from the installation that contains this file, so it runs the same checkrein as the
evaluation's process. Its Python environment has to provide only the packages that checkrein-sdk depends on.

TREE is the user's working tree, and ROOT is the checkout whose code the process runs. The script first redirects
imports from TREE to ROOT. Until it has done so, it imports only the standard library.
"""

import importlib
import importlib.util
import json
import os
import site
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, NamespaceLoader
from pathlib import Path
from types import ModuleType
from urllib.parse import unquote, urlsplit

GREETING = b"\ncheckrein trial process\n"  # whatever came before it on stdout is not a message


class RevisionFinder:
    """An import finder that redirects imports from the user's working tree to a revision's checkout.

    Changing `sys.path` is not enough, because an editable install may reach the working tree through its own finder.
    """

    def __init__(self, tree: Path, root: Path) -> None:
        self._tree, self._root = tree, root
        installed = (*site.getsitepackages(), site.getusersitepackages(), str(Path(os.__file__).parent))
        self._kept = [root, *(Path(folder).resolve() for folder in installed)]  # any of these may lie in the tree

    def moved(self, location: str) -> str:
        """Translate `location`, a path in the working tree, to the same file's path in the checkout.

        A path outside the working tree, or inside the Python installation or its packages, is returned unchanged.
        """
        if Path(location).is_relative_to(self._root) or not (path := Path(location).resolve()).is_relative_to(
            self._tree
        ):
            return location
        is_kept = any(path.is_relative_to(folder) for folder in self._kept)
        return location if is_kept else str(self._root / path.relative_to(self._tree))

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] == "checkrein":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        found = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        if (spec := next(filter(None, found), None)) is None:
            return None
        folders = list(spec.submodule_search_locations or ())
        if spec.has_location and spec.origin and (origin := self.moved(spec.origin)) != spec.origin:
            if not Path(origin).exists():
                raise ModuleNotFoundError(f"No module named {name!r} in this revision", name=name)
            return importlib.util.spec_from_file_location(name, origin)
        if (spec.loader is None or isinstance(spec.loader, NamespaceLoader)) and folders != [*map(self.moved, folders)]:
            spec.submodule_search_locations = [*map(self.moved, folders)]
        return spec


def installed_projects(tree: Path) -> Iterator[Path]:
    """Yield the source folder of each project in the working tree `tree` that was installed with `pip install .`.

    Such an installation is a copy of the source, and may be out of date. Editable installations are left out.
    """
    for record in (path for folder in site.getsitepackages() for path in Path(folder).glob("*/direct_url.json")):
        with suppress(OSError, ValueError, KeyError):
            origin = json.loads(record.read_bytes())
            path = unquote(urlsplit(origin["url"]).path)
            project = Path(path.lstrip("/") if os.name == "nt" else path).resolve()
            if not origin["dir_info"].get("editable") and project.is_relative_to(tree):
                yield project / "src" if (project / "src").is_dir() else project


def main() -> None:
    """Set up the trial process, and then run trials until the evaluation ends.

    The original stdin and stdout are reserved for messages to and from the evaluation. Whatever the target prints goes
    to stderr, so that it cannot corrupt those messages.
    """
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr

    tree, root = map(Path, sys.argv[1:])
    del sys.argv[1:]
    sys.path[:0] = map(str, installed_projects(tree))
    if tree != root:
        finder = RevisionFinder(tree, root)
        sys.path[:] = map(finder.moved, sys.path)
        sys.meta_path.insert(0, finder)
    package = sys.modules["checkrein"] = importlib.util.module_from_spec(ModuleSpec("checkrein", None))
    package.__path__ = [str(Path(__file__).parents[3])]
    try:
        server = importlib.import_module("checkrein.evals.runner.isolation.trial_server")
    except (ImportError, SyntaxError) as error:
        sys.exit(f"{sys.executable} cannot run trials: {error}")
    outgoing.write(GREETING)
    outgoing.flush()
    server.serve(incoming, outgoing, tree, root)


if __name__ == "__main__":
    main()
