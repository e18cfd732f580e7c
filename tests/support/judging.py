"""What a stand-in for a judge's model reads and says."""

import json
import re


def parts(request):
    """The material of a judge's request, by tag."""
    text = next(m["content"] for m in request["messages"] if m["content"].startswith("<request "))
    return {name: body for name, _, body in re.findall(r"<(\w+) (\w{8})>\n(.*?)\n</\1 \2>", text, re.DOTALL)}


def grade(value, reason="Because."):
    return json.dumps({"reason": reason, "grade": value})


def choice(better, reason="Because."):
    return json.dumps({"reason": reason, "better": better})
