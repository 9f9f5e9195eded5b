"""LangGraph's side of the durable steps: model, tool, model, with each step synced to the disk.

Each line of input describes some work, as JSON. Each line of output has the seconds that it took.
"""

import json
import sqlite3
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph


@dataclass
class Work:
    file: str
    channel: str
    history: int
    sessions: int
    question: str
    answer: str
    result_bytes: int


def append(messages: list[AnyMessage], writes: Sequence[list[AnyMessage]]) -> list[AnyMessage]:
    return messages + [message for write in writes for message in write]


class DeltaState(TypedDict):
    """Stores what each step adds, where `MessagesState` stores all the messages at each step."""

    messages: Annotated[list[AnyMessage], DeltaChannel(append)]


def build(work: Work, saver: SqliteSaver) -> CompiledStateGraph:
    """Plain functions stand for the model and the tool, so only the graph is measured."""

    def model(state: Any) -> dict[str, list[AnyMessage]]:
        if isinstance(state["messages"][-1], ToolMessage):
            return {"messages": [AIMessage(work.answer)]}
        call = {"id": "call_0", "name": "order", "args": {"id": 7, "limit": 10}}
        return {"messages": [AIMessage("", tool_calls=[call])]}

    def tool(state: Any) -> dict[str, list[AnyMessage]]:
        call = state["messages"][-1].tool_calls[0]
        return {"messages": [ToolMessage("x" * work.result_bytes, tool_call_id=call["id"])]}

    def after_model(state: Any) -> str:
        return "tool" if state["messages"][-1].tool_calls else END

    graph = StateGraph(DeltaState if work.channel == "delta" else MessagesState)
    graph.add_node(model).add_node(tool)
    graph.add_edge(START, "model").add_edge("tool", "model")
    graph.add_conditional_edges("model", after_model, ["tool", END])
    return graph.compile(checkpointer=saver)


def measure(work: Work) -> dict[str, float]:
    connection = sqlite3.connect(work.file, check_same_thread=False)
    saver = SqliteSaver(connection)
    saver.setup()
    # These are its defaults, and Invocant's settings too: each commit syncs the write-ahead log.
    assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)
    assert connection.execute("PRAGMA synchronous").fetchone() == (2,)
    graph = build(work, saver)

    threads: list[RunnableConfig] = [
        {"configurable": {"thread_id": str(number)}} for number in range(work.sessions)
    ]
    for thread in threads if work.history else []:
        earlier = [
            message
            for _ in range(work.history // 2)
            for message in (HumanMessage(work.question), AIMessage(work.answer))
        ]
        graph.update_state(thread, {"messages": earlier}, as_node="model")

    wall, cpu = time.perf_counter(), time.process_time()
    for thread in threads:
        state = graph.invoke({"messages": [HumanMessage(work.question)]}, thread, durability="sync")
        assert len(state["messages"]) == work.history + 4
    spent = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
    connection.close()
    return spent


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(measure(Work(**json.loads(line)))), flush=True)
