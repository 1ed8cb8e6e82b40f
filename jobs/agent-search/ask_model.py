"""A proposer for a `host` step, which asks a model for shell commands.

It speaks the chat completions API. MODEL_URL, MODEL_NAME and MODEL_API_KEY come from your environment.
"""

import json
import os
import sys
import urllib.request

TASK = (
    "Make the failing tests pass by editing billing.py in the current folder. The JSON gives the commands that led "
    "here with their output (path), and those already tried from here (tried). Reply with one shell command only."
)


def main() -> None:
    messages = [{"role": "system", "content": TASK}, {"role": "user", "content": sys.stdin.read()}]
    request = urllib.request.Request(
        os.environ["MODEL_URL"] + "/chat/completions",
        json.dumps({"model": os.environ["MODEL_NAME"], "messages": messages, "n": 3}).encode(),
        {"Authorization": "Bearer " + os.environ["MODEL_API_KEY"], "Content-Type": "application/json"},
    )
    with urllib.request.urlopen(request, timeout=120) as response:
        choices = json.load(response)["choices"]
    for action in dict.fromkeys(choice["message"]["content"] for choice in choices):
        print(json.dumps({"action": action}))


if __name__ == "__main__":
    main()
