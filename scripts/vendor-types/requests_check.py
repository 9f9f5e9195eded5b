"""Holds each request in a file of JSON lines to the types of its vendor's own SDK."""

import collections
import json
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import botocore.session
from anthropic.types.message_create_params import MessageCreateParams
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.model import Shape
from botocore.validate import ParamValidator
from google.genai import types as genai
from openai.types.chat.completion_create_params import CompletionCreateParams
from openai.types.responses.response_create_params import ResponseCreateParams

from typed_dicts import problems

Json = dict[str, Any]

BEDROCK = botocore.session.get_session().get_service_model("bedrock-runtime")
# What tests/providers/vendor_types.rs signs with.
ACCESS_KEY, SECRET_KEY, REGION = "AKIDEXAMPLE", "example-secret", "eu-west-3"


def messages(body: Json, model: str) -> list[str]:
    # The SDK has dropped these two with the models that refuse them. Claude 4 still takes them.
    if re.match(r"claude-\w+-4-[56]", model):
        body = {name: value for name, value in body.items() if name not in ("temperature", "top_p")}
    return problems(body, MessageCreateParams, "")


def gemini(body: Json, _model: str) -> list[str]:
    kinds = {
        "contents": genai.Content,
        "systemInstruction": genai.Content,
        "tools": genai.Tool,
        "toolConfig": genai.ToolConfig,
        "generationConfig": genai.GenerationConfig,
    }
    try:
        # The SDK only warns of a value that an enum does not have.
        with warnings.catch_warnings(action="error", category=UserWarning):
            for name, member in body.items():
                for each in member if isinstance(member, list) else [member]:
                    kinds[name].model_validate_json(json.dumps(each))
    except (KeyError, ValueError, UserWarning) as error:
        return [repr(error)]
    return []


def converse(body: Json, model: str) -> list[str]:
    shape, parameters = BEDROCK.operation_model("Converse").input_shape, {"modelId": model, **body}
    report = ParamValidator().validate(parameters, shape)
    return [report.generate_report()] if report.has_errors() else list(bounds(parameters, shape))


def bounds(value: Any, shape: Shape) -> Iterator[str]:
    """What botocore leaves to the server: enums, patterns and upper limits."""
    if shape.type_name == "structure" and not shape.is_document_type:
        for name, member in value.items():
            yield from bounds(member, shape.members[name])
    elif shape.type_name == "list":
        for each in value:
            yield from bounds(each, shape.member)
    elif shape.type_name == "string":
        rules = shape.metadata
        if (
            value not in rules.get("enum", [value])
            or not re.fullmatch(rules.get("pattern", "(?s).*"), value)
            or len(value) > rules.get("max", len(value))
        ):
            yield f"{value!r} is no {shape.name}"


def signature(request: Json) -> list[str]:
    """Has botocore sign the same request, at the same time."""
    headers = dict(request["headers"])
    ours = headers.pop("authorization")
    theirs = AWSRequest("POST", request["url"], headers, request["body"].encode())
    theirs.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(Credentials(ACCESS_KEY, SECRET_KEY), "bedrock", REGION)
    signed = signer.signature(signer.string_to_sign(theirs, signer.canonical_request(theirs)), theirs)
    names = signer.signed_headers(signer.headers_to_sign(theirs))
    expected = f"AWS4-HMAC-SHA256 Credential={signer.scope(theirs)}, SignedHeaders={names}, Signature={signed}"
    return [] if ours == expected else [f"signed {ours}, where botocore gives {expected}"]


CHECKS: dict[str, Callable[[Json, str], list[str]]] = {
    "Chat": lambda body, _: problems(body, CompletionCreateParams, ""),
    "Responses": lambda body, _: problems(body, ResponseCreateParams, ""),
    "Messages": messages,
    "Gemini": gemini,
    "Converse": converse,
}


def main(path: str) -> int:
    counts: collections.Counter[str] = collections.Counter()
    found: set[str] = set()
    for line in Path(path).read_text().splitlines():
        request = json.loads(line)
        protocol, model, body = request["protocol"], request["model"], json.loads(request["body"])
        wrong = CHECKS[protocol](body, model)
        if "x-amz-date" in request["headers"]:
            wrong += signature(request)
            counts["signatures"] += 1
        if not counts[protocol]:
            # A check that has stopped looking inside a message would pass everything.
            turns = next(body[name] for name in ("messages", "input", "contents") if name in body)
            turns[0]["no_such_member"] = True
            wrong += [] if CHECKS[protocol](body, model) else ["an unknown member was accepted"]
        counts[protocol] += 1
        found.update(f"{protocol} {model}: {problem}" for problem in wrong)
    found.update(f"no request for {name}" for name in [*CHECKS, "signatures"] if not counts[name])
    print(*sorted(found), f"checked {dict(counts)}", sep="\n")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
