"""The names from `checkrein.versions` that users import from `checkrein.harness`.

They are listed here because `lazy_loader` can only export names from a package's own modules.
"""

from ..versions.lookup import get_prompt
from ..versions.prompt import Prompt

__all__ = ["Prompt", "get_prompt"]
