import itertools
import threading
from pathlib import Path

from checkrein.core.backend import use
from checkrein.harness import Prompt, get_prompt
from checkrein.tracing.store import Store
from checkrein.versions import PromptRegistry
from support.commands import checkrein
from support.spans import call, keep, total

BATCH = 600


def test_a_backup_of_a_workspace_in_use_holds_whole_batches_and_opens(monkeypatch):
    def write(batch):
        keep(*(call(batch * BATCH + number) for number in range(1, BATCH + 1)))

    def keep_writing():
        for batch in itertools.takewhile(lambda _: not done.wait(0.05), range(1, 12)):
            write(batch)
            use(Store).compact()

    use(PromptRegistry).add(Prompt("support", "1.0.0", "Help."))
    write(0)
    done, writer = threading.Event(), threading.Thread(target=keep_writing)
    writer.start()
    checkrein("backup", "copy")
    done.set()
    writer.join()
    assert "overwrites nothing" in checkrein("backup", "copy", status=2).stderr

    Path(".checkrein").rename("lost")
    monkeypatch.setenv("CHECKREIN_HOME", "copy")
    calls = total().llm_calls
    assert calls >= BATCH and calls % BATCH == 0 and total().input_tokens == 1000 * calls
    assert get_prompt("support@1.0.0").template == "Help."
    write(100)
    assert total().llm_calls == calls + BATCH
