"""Turns rows into a decoder's tokens, each with whether it counts in the loss."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray

from snug._command.rows import Columns, Row

FORMS: list[Columns] = [("messages", "tools"), ("messages",), ("prompt", "completion"), ("text",)]
IGNORED = -100


@dataclass(frozen=True)
class Text:
    ids: NDArray[np.int32]
    labels: NDArray[np.int32]  # the ids, or IGNORED

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, part: slice) -> "Text":
        return Text(self.ids[part], self.labels[part])

    def counted(self) -> int:
        """Nothing predicts the first token."""
        return int((self.labels[1:] != IGNORED).sum())


def tokenise(row: Row, tokenizer: Any) -> list[Text]:
    """One text, unless a chat's turns must be learnt one by one."""
    if "messages" in row.cells:
        texts = list(_chat(row, tokenizer, _messages(row, "messages"), 0))
    elif "text" in row.cells:
        if not row.text("text").strip():
            row.refuse("there is nothing to learn, as the text is empty")
        ids = np.array(tokenizer(row.text("text"), verbose=False).input_ids, np.int32)
        texts = [_ended(Text(ids, ids), tokenizer)]
    elif isinstance(row.cells["prompt"], list):
        prompt = _messages(row, "prompt")
        texts = list(_chat(row, tokenizer, prompt + _messages(row, "completion"), len(prompt)))
    else:
        prompt_text, completion = row.text("prompt"), row.text("completion")
        if not completion.strip():
            row.refuse("there is nothing to learn, as the completion is empty")
        whole = prompt_text + completion
        texts = [_ended(_with_spans(tokenizer, whole, [(len(prompt_text), len(whole))], special=True), tokenizer)]
    if not all(text.counted() for text in texts):
        row.refuse("there is nothing to learn, as no token after the first counts in the loss")
    return texts


def _ended(text: Text, tokenizer: Any) -> Text:
    if tokenizer.eos_token_id is None:
        return text
    end = np.int32(tokenizer.eos_token_id)
    body = text[:-1] if len(text) and text.ids[-1] == end else text
    return Text(np.append(body.ids, end), np.append(body.labels, end))


def _with_spans(tokenizer: Any, whole: str, spans: list[tuple[int, int]], *, special: bool) -> Text:
    """The whole is tokenised at once, as the model will meet it. A token counts if it reaches into a span."""
    tokens = tokenizer(whole, add_special_tokens=special, return_offsets_mapping=True, verbose=False)
    ids = np.array(tokens.input_ids, np.int32)
    ends = np.array(tokens.offset_mapping).reshape(-1, 2)[:, 1]
    counts = np.any([(start < ends) & (ends <= end) for start, end in spans], axis=0)
    return Text(ids, np.where(counts, ids, np.int32(IGNORED)))


def _messages(row: Row, column: str) -> list[dict[str, Any]]:
    messages = row.cells[column]
    if not isinstance(messages, list) or not all(
        isinstance(message, dict) and "role" in message and message.keys() & {"content", "tool_calls"}
        for message in messages
    ):
        row.refuse(f"'{column}' must be a list of objects, each with a 'role' and a 'content'")
    return messages


def _chat(row: Row, tokenizer: Any, messages: list[dict[str, Any]], first: int) -> Iterator[Text]:
    """The assistant's turns from the message `first` on count."""
    if not tokenizer.chat_template:
        row.refuse(
            "this is a chat, but the model has no chat template; use an instruction-tuned model, or rows of 'prompt' "
            "and 'completion' strings"
        )

    def render(count: int, *, prompt: bool = False) -> str:
        try:
            return str(
                tokenizer.apply_chat_template(
                    messages[:count], tools=row.cells.get("tools"), tokenize=False, add_generation_prompt=prompt
                )
            )
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            row.refuse(f"the model's chat template refuses it: {error}")

    # An opening greeting answers nothing, so it is only context.
    turns = [
        place
        for place, message in enumerate(messages)
        if place >= max(first, 1) and message["role"] == "assistant" and _says_something(message)
    ]
    if not turns:
        row.refuse("there is nothing to learn, as no message of the role 'assistant' answers another")
    whole = render(len(messages))
    spans = []
    for turn in turns:
        answered = render(turn + 1)
        span = len(os.path.commonprefix([render(turn, prompt=True), answered])), len(answered)
        if whole.startswith(answered):
            spans.append(span)
        else:  # the template rewrites earlier turns, as when it drops their reasoning
            yield _with_spans(tokenizer, answered, [span], special=False)
    if spans:
        yield _with_spans(tokenizer, whole, spans, special=False)


def _says_something(message: dict[str, Any]) -> bool:
    return bool(message.get("tool_calls") or re.search(r"\S", str(message.get("content") or "")))
