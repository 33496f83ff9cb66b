"""Asks a model through its vendor's own SDK, and prints what the SDK made of the stream.

Usage: read_with_sdk.py PROVIDER URL

It asks twice. The second request replays the first reply as the SDK holds it, with a result for
each call, so the server's checks on a conversation also meet one that is known to be right.
"""

import json
import sys
from dataclasses import asdict, dataclass
from typing import Any

import anthropic
import openai


@dataclass
class Reading:
    text: str
    calls: list[tuple[str, object]]
    tokens: tuple[int, int]


def chat(url: str, history: list[Any]) -> Reading:
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)
    with client.chat.completions.stream(
        model="scripted", messages=history, stream_options={"include_usage": True}
    ) as stream:
        completion = stream.get_final_completion()
    message = completion.choices[0].message
    calls = message.tool_calls or []
    history.append(message.model_dump(exclude_none=True))
    history.extend({"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in calls)
    assert completion.usage
    return Reading(
        message.content or "",
        [(call.function.name, json.loads(call.function.arguments)) for call in calls],
        (completion.usage.prompt_tokens, completion.usage.completion_tokens),
    )


def responses(url: str, history: list[Any]) -> Reading:
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)
    with client.responses.stream(model="scripted", input=history, store=False) as stream:
        response = stream.get_final_response()
    calls = [item for item in response.output if item.type == "function_call"]
    history.extend(response.output)
    history.extend(
        {"type": "function_call_output", "call_id": call.call_id, "output": "ok"} for call in calls
    )
    assert response.usage
    return Reading(
        response.output_text,
        [(call.name, json.loads(call.arguments)) for call in calls],
        (response.usage.input_tokens, response.usage.output_tokens),
    )


def messages(url: str, history: list[Any]) -> Reading:
    client = anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0)
    with client.messages.stream(model="scripted", max_tokens=100, messages=history) as stream:
        message = stream.get_final_message()
    calls = [block for block in message.content if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "ok"} for call in calls]
    history.append({"role": "assistant", "content": message.content})
    history.append({"role": "user", "content": results})
    return Reading(
        "".join(block.text for block in message.content if block.type == "text"),
        [(call.name, call.input) for call in calls],
        (message.usage.input_tokens, message.usage.output_tokens),
    )


def main(provider: str, url: str) -> None:
    ask = {"openai-compatible": chat, "openai": responses, "anthropic": messages}[provider]
    history: list[Any] = [{"role": "user", "content": "Look around"}]
    print(json.dumps([asdict(ask(url, history)) for _ in range(2)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
