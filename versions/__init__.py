"""Prompt versions: what a version is, where it is stored, and which one a task gets.

Start with `lookup.get_prompt`, which resolves a reference such as "support@production" for the current task.

- `prompt`: the `Prompt` record and its template.
- `files`, `front_matter`, `agent_settings`: prompt files, and the settings that they may contain.
- `registry`: stored versions and their labels.
- `traffic`, `arms`, `controller_launch`: an agent's side of a rollout. Agents read the rollout and record their
  assignments, and only `checkrein.rollouts` changes it.
- `rubrics`: prompts that instruct an LLM judge.
- `overrides`: `--model` and `--param`, applied to the requests of an agent that names its own model.
- `settings_used`: whether an agent's model calls really used a version's model and parameters.

To add a setting to prompt files, add a field with a default to `Prompt` and to `FrontMatter`, and pass it on in
`files._build_prompt`. If only the harness's `Agent` applies it, also list it in `settings_used._AGENT_ONLY`.

This package runs in every agent's process, so it must import no heavy library.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
