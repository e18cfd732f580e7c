"""Builds checkrein-sdk from the packages at the top of the checkout.

The two distributions have no file in common, so either can be upgraded or removed without harm to the other. This one
installs the packages in a folder of its own, and `checkrein/__init__.py` uses them if the full package is absent.
"""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py
from setuptools.command.sdist import sdist

PACKAGES = ("core", "harness", "tracing", "versions")
FOLDER = "_checkrein_sdk"

HERE = Path(__file__).resolve().parent
SOURCE = HERE if (HERE / "PKG-INFO").exists() else HERE.parent  # a source distribution has its own copy


def copy_packages(destination: Path) -> None:
    for name in PACKAGES:
        shutil.copytree(SOURCE / name, destination / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    shutil.copy(SOURCE / "LICENSE", destination)


class BuildPackages(build_py):
    def run(self) -> None:
        super().run()
        folder = Path(self.build_lib, FOLDER)
        shutil.rmtree(folder, ignore_errors=True)  # an earlier build may have left files that no longer exist
        copy_packages(folder / "checkrein")
        # Editors and type checkers do not run `checkrein/__init__.py`, but they follow a .pth file.
        folder.with_suffix(".pth").write_text(FOLDER + "\n", encoding="utf-8")


class BuildSources(sdist):
    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        super().make_release_tree(base_dir, files)
        copy_packages(Path(base_dir))


setup(cmdclass={"build_py": BuildPackages, "sdist": BuildSources})
