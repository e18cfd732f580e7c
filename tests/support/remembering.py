"""An agent with memory, whose model extracts the memories that a test gives it."""

import json

import pytest

from checkrein.core.backend import use
from checkrein.harness import Agent, Prompt, ScriptedModel
from checkrein.harness.memory import MemoryStore

ALL = ["facts", "lessons", "notes"]

remote_is_slow = pytest.mark.parametrize(
    "backend", ["local", pytest.param("remote", marks=pytest.mark.slow)], indirect=True
)


class Assistant:
    """The agent. `reply` is what the model says at each turn: a string, or a function of the messages."""

    def __init__(self, name="helper", memory=ALL, reply="Fine.", context=None, prompt=None, **options):
        self.noticed, self.read_again, self.reply = "{}", [], reply
        self.model = ScriptedModel(self._respond, name="gpt-4o-mini")
        prompt = prompt or Prompt(name, "1.0.0", "Help.", memory=memory, context=context or {})
        self.agent = Agent(name, prompt=prompt, model=self.model, retries=0, **options)

    def run(self, input, user="ann", notes=(), facts=(), outdated=(), **arguments):
        """Run a task. A note is a text or a (text, importance) pair. A fact is `subject|relation|object`."""
        notes = [(note, 5) if isinstance(note, str) else note for note in notes]
        self.noticed = json.dumps(
            {
                "notes": [{"text": text, "importance": importance} for text, importance in notes],
                "facts": [dict(zip(("subject", "relation", "object"), f.split("|"), strict=True)) for f in facts],
                "outdated": list(outdated),
            }
        )
        self.model.requests.clear()
        return self.agent.run(input, user=user, **arguments)

    def recalls(self, input, user="ann"):
        assert self.run(input, user).status == "completed"
        return shown(self.model.requests[0].messages)

    def _respond(self, messages):
        if messages[0]["content"].startswith("You keep an assistant's"):
            self.read_again.append(json.loads(messages[1]["content"]))
            return self.noticed
        return self.reply(messages) if callable(self.reply) else self.reply


def shown(messages):
    """The texts of the memories in a request."""
    block = next((m["content"] for m in messages if (m["content"] or "").startswith("Your memory")), "")
    return [line.partition(": ")[2] for line in block.splitlines()[1:]]


def stored(user=None):
    return sorted(each.memory.text for each in use(MemoryStore).newest(user))
