"""The definitions that every other package uses. Each module is its own interface, so import from it directly.

- Stored state: `backend` (start here), `service`, `workspace`, `catalog`, `migrations`, `settings`, `audit`.
- Remote mode: `remote`, `wire`, `http_client`, `access`, `keys`, `projects`.
- Shared types: `messages`, `usage`, `errors`.
- Text in and out: `jsontext`, `yaml_documents`, `files`, `spreadsheet`, `times`, `display`, `terminal`.
- Running users' code: `targets`, `import_state`, `concurrency`, `forks`, `token_bucket`, `commit`.
- Packaging: `distribution`, `packages`.

An agent's process imports most of these, so keep them free of slow imports.
"""

from .errors import CheckreinError

__all__ = ["CheckreinError"]
