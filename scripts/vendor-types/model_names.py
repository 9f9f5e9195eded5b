"""Fails if the docs or the examples name a model that its vendor's SDK no longer offers."""

import datetime
import inspect
import re
import subprocess
import sys
from pathlib import Path

from anthropic._data import DEPRECATED_MODELS
from anthropic.types.model import Model
from openai.types.shared import chat_model
from typing_extensions import get_args

NAME = re.compile(r"\b(?:gpt-\d|claude-[a-z]+-\d|claude-\d)[\w.-]*(?<![.-])")
# The table of dialects names old models in order to serve them.
FILES = ["*.md", "crates/*/src/*.rs", "examples/*.rs", ":!examples/tests", ":!*/dialect/table.rs"]


def shutdown_dates() -> dict[str, datetime.date]:
    dates = {}
    for entry in inspect.getsource(chat_model).split("\n- ")[1:]:
        if date := re.search(r"shutdown\s+date:\s+(\d{4}-\d\d-\d\d)", entry):
            names = re.findall(r'"([\w.-]+)"', entry)
            dates.update(dict.fromkeys(names, datetime.date.fromisoformat(date[1])))
    if not dates:
        raise SystemExit("the openai package no longer lists its shutdown dates where it did")
    for name, words in DEPRECATED_MODELS.items():
        plain = re.sub(r"(?<=\d)(st|nd|rd|th)", "", words)
        dates[name] = datetime.datetime.strptime(plain, "%B %d, %Y").date()
    return dates


def main() -> int:
    # A model with any announced date fails, so that the result does not depend on the day of the run.
    dates = shutdown_dates()
    offered = {*get_args(chat_model.ChatModel), *get_args(get_args(Model)[0])}
    files = subprocess.run(["git", "ls-files", "--", *FILES], check=True, capture_output=True, text=True)
    named = {(file, name) for file in files.stdout.splitlines() for name in NAME.findall(Path(file).read_text())}
    # OpenRouter writes the versions of Claude with a dot.
    named = {(file, name.replace(".", "-") if name.startswith("claude") else name) for file, name in named}
    wrong = [
        f"{file}: {name} " + (f"is shut down on {dates[name]}" if name in dates else "is not in the SDK")
        for file, name in sorted(named)
        if name in dates or name not in offered
    ]
    print(*wrong, f"checked {len(named)} names", sep="\n")
    return 1 if wrong or not named else 0


if __name__ == "__main__":
    sys.exit(main())
