"""Holds what a check found broken against scripts/breaks.toml and the changelog's upgrade steps."""

import json
import re
import sys
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CHECKS = ("compat", "compat-temporal", "semver")


def read_breaks() -> dict[str, dict[str, list[str]]]:
    return tomllib.loads((ROOT / "scripts/breaks.toml").read_text())


def excuses(check: str) -> dict[str, str]:
    """Each failure that is excused in one check, and the heading that excuses it."""
    return {name: heading for heading, lists in read_breaks().items() for name in lists.get(check, [])}


def changelog_breaks() -> dict[str, str]:
    """The prose under each heading of the changelog's breaking changes."""
    file = ROOT / "CHANGELOG.md"
    text = file.read_text() if file.exists() else ""
    # A line of code that starts with `#` is no heading.
    text = re.sub(r"(?ms)^```.*?^```", "(code)", text)
    sections = re.findall(r"(?ms)^## Breaking changes\n(.*?)(?=^##? |\Z)", text)
    return dict(re.findall(r"(?ms)^### ([^\n]+?) *\n(.*?)(?=^### |\Z)", "".join(sections)))


def faults_of_the_changelog() -> Iterator[str]:
    prose = changelog_breaks()
    for heading, text in prose.items():
        if not re.search(r"(?:\A|\n)\s*\nUpgrade:\s*\S", text):
            yield f'"{heading}" in CHANGELOG.md has no paragraph that starts with "Upgrade:"'
    for heading, lists in read_breaks().items():
        if heading not in prose:
            yield f'scripts/breaks.toml has "{heading}", and the breaking changes in CHANGELOG.md do not'
        for check in sorted(lists.keys() - CHECKS):
            yield f'"{heading}" in scripts/breaks.toml has the list {check}: use one of {", ".join(CHECKS)}'


def judge(check: str, failures: set[str], was_checked: Callable[[str], bool] = lambda _: True) -> None:
    """Exits with an error unless the failures are exactly those that have an upgrade step."""
    excused = excuses(check)
    faults = list(faults_of_the_changelog())
    for name, heading in excused.items():
        if name not in failures and was_checked(name):
            faults.append(f'"{name}" does not fail: take it from under "{heading}" in scripts/breaks.toml')
    if unexcused := sorted(failures - excused.keys()):
        entries = "".join(f"    {json.dumps(name, ensure_ascii=False)},\n" for name in unexcused)
        faults.append(
            "These break the release's programs. Mend each, or give its upgrade step in CHANGELOG.md and\n"
            f'list it in scripts/breaks.toml:\n\n["HEADING"]\n{check} = [\n{entries}]'
        )
    if faults:
        sys.exit("\n".join(faults))
    print(f"{check}: {len(failures)} broken, and each has its upgrade step")
