"""Holds JSON to the TypedDicts in which OpenAI's and Anthropic's SDKs describe their requests.

pydantic would pass a member that a type does not have, and would not look inside an Iterable.
"""

import collections.abc
import functools
import types
import typing
from typing import Any

import typing_extensions as te


@functools.cache
def members(kind: Any) -> dict[str, Any]:
    return te.get_type_hints(kind, include_extras=True)


def problems(value: Any, kind: Any, path: str) -> list[str]:
    """Each way in which `value` is not of the type `kind`."""
    origin, arguments = te.get_origin(kind), te.get_args(kind)
    if origin in (te.Required, te.NotRequired, te.Annotated):
        return problems(value, arguments[0], path)
    if origin in (typing.Union, types.UnionType):
        found = [problems(value, variant, path) for variant in arguments]
        # The variant that was meant is the one whose tag fits, and that fails furthest inside.
        return min(found, key=lambda each: (bool(each), any(map(is_of_tag, each)), -depth(each)))
    if te.is_typeddict(kind):
        return object_problems(value, kind, path)
    if origin in (te.Literal, typing.Literal):
        fits = value in arguments
    elif origin in (dict, collections.abc.Mapping):
        fits = isinstance(value, dict)
    elif origin is not None:
        if isinstance(value, list):
            found = (problems(each, arguments[0], f"{path}[{at}]") for at, each in enumerate(value))
            return [problem for each in found for problem in each]
        fits = False
    else:
        fits = kind in (Any, object) or type(value) is kind or (kind, type(value)) == (float, int)
    return [] if fits else [f"{path}: {value!r:.60} is not {kind!s:.120}"]


def object_problems(value: Any, kind: Any, path: str) -> list[str]:
    if not isinstance(value, dict):
        return [f"{path}: {value!r:.60} is not a {kind.__name__}"]
    known = members(kind)
    required = (name for name, member in known.items() if te.get_origin(member) is te.Required)
    found = [f"{path}.{name}: {kind.__name__} needs it" for name in required if name not in value]
    for name, member in value.items():
        if name in known:
            found += problems(member, known[name], f"{path}.{name}")
        else:
            found.append(f"{path}.{name}: {kind.__name__} has no such member")
    return found


def is_of_tag(problem: str) -> bool:
    return problem.split(":")[0].endswith((".type", ".role"))


def depth(found: list[str]) -> int:
    return max((problem.split(":")[0].count(".") for problem in found), default=0)
