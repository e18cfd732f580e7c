from pathlib import Path

import pytest

from checkrein.core.errors import CheckreinError
from checkrein.core.settings import load_settings

CLEAN = """env = "größe"
[prices."gpt-4.1"]
input = 0.15
output = 2
[privacy.patterns]
staff = '\\bEMP[0-9]+\\b'
"""


def load(text):
    (path := Path("my settings.toml")).write_bytes(text.encode())
    return load_settings(path)


def test_a_file_saved_on_windows_gives_the_same_settings():
    settings = load("\ufeff" + CLEAN.replace("\n", "\r\n").replace("[privacy", "[Privacy"))
    assert settings == load(CLEAN)
    assert (settings.env, settings.prices["gpt-4.1"].input) == ("größe", 0.15)
    assert settings.privacy.patterns == {"staff": r"\bEMP[0-9]+\b"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.15", "0,15"), r"TOML in `input`.*line 3.*numbers like 0\.15"),
        (CLEAN.replace('"größe"', "“größe”"), "TOML in `env`.*line 1.*straight quotes"),
        (CLEAN.replace('"gpt-4.1"', "gpt-4.1"), "put a name with a dot in quotes"),
        (CLEAN.replace("'", '"'), "staff would match nothing.*use single ones"),
        ('[targets]\nshop = "C:\\Users\\shop.py:agent"', "TOML in `shop`.*single ones if it holds a backslash"),
        ("[retention]\ntraces_days = true", "retention: traces_days cannot be true or false"),
        ("[privacy]\ncapture-content = false", "privacy: 'capture-content' is not a known name.*capture_content"),
        ('_env_prefix = "X"', "'_env_prefix' is not a known name.*prices"),
    ],
)
def test_a_mistake_is_rejected_with_its_cause(text, message):
    with pytest.raises(CheckreinError, match=message):
        load(text)
