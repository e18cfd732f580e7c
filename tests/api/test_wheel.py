"""The built wheel, which is all that a user's environment gets."""

import shutil
import tomllib
import zipfile
from pathlib import Path

import pytest

from support.commands import python
from support.outside import CHECKOUT


@pytest.mark.slow
def test_the_wheel_holds_every_file_of_every_room_and_nothing_beside_them():
    rooms = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"].values()
    assert set(rooms) == {marker.parent.name for marker in CHECKOUT.glob("*/py.typed")}
    for room in rooms:
        shutil.copytree(CHECKOUT / room, room, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, name)
    wanted = {f"checkrein/{path}" for room in rooms for path in Path(room).rglob("*") if path.is_file()}

    python("from setuptools.build_meta import build_wheel; build_wheel('dist')")
    [wheel] = Path("dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == wanted
