"""Durable calls a second on PostgreSQL: Invocant's, and DBOS's for the same model, tool and model.

`benches/stores dbos` runs this with the path of Invocant's benchmark. Both sides commit each step to one
server with its default settings, and they take turns so that a busy machine slows both.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS

Message = dict[str, str]
QUESTION = "A question. " * 20
# The name of the same work in Invocant's benchmark, its sessions, and the calls of each.
WORKS = [("alone", 1, 50), ("fifty", 50, 10)]


def reply_to(messages: list[Message]) -> Message:
    is_answer = messages[-1]["role"] == "tool"
    return {"role": "assistant", "text": "Done." if is_answer else "work({})"}


@DBOS.step()
def model(messages: list[Message]) -> Message:
    return reply_to(messages)


@DBOS.step()
def tool() -> Message:
    return {"role": "tool", "text": "done"}


@DBOS.workflow()
def call(question: str) -> str:
    messages = [{"role": "user", "text": question}]
    messages += [model(messages), tool()]
    return model(messages)["text"]


@DBOS.step()
async def async_model(messages: list[Message]) -> Message:
    return reply_to(messages)


@DBOS.step()
async def async_tool() -> Message:
    return {"role": "tool", "text": "done"}


@DBOS.workflow()
async def async_call(question: str) -> str:
    messages = [{"role": "user", "text": question}]
    messages += [await async_model(messages), await async_tool()]
    return (await async_model(messages))["text"]


def on_threads(sessions: int, calls: int) -> float:
    def talk(_: int) -> None:
        for _ in range(calls):
            assert call(QUESTION) == "Done."

    started = time.perf_counter()
    with ThreadPoolExecutor(sessions) as threads:
        list(threads.map(talk, range(sessions)))
    return sessions * calls / (time.perf_counter() - started)


async def on_tasks(sessions: int, calls: int) -> float:
    async def talk() -> None:
        for _ in range(calls):
            assert await async_call(QUESTION) == "Done."

    started = time.perf_counter()
    await asyncio.gather(*(talk() for _ in range(sessions)))
    return sessions * calls / (time.perf_counter() - started)


def new_database(name: str) -> str:
    server = os.environ["POSTGRES_URL"]
    subprocess.run(["psql", "--quiet", server, "--command", f"CREATE DATABASE {name}"], check=True)
    return server.replace("/postgres?", f"/{name}?")


def invocant(program: str, work: str, database: str) -> float:
    """It prints turns a second, and a call has two."""
    return float(subprocess.check_output([program, work, new_database(database)])) / 2


def main(program: str) -> None:
    url = new_database("dbos").replace("postgres://", "postgresql://")
    DBOS(config={"name": "steps", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()
    on_threads(4, 5)
    with asyncio.Runner() as runner:
        print("| Sessions | Invocant | DBOS, in its better mode | Ratio |\n|--:|--:|--:|--:|")
        for work, sessions, calls in WORKS:
            ours, theirs = [], []
            for run in range(3):
                ours.append(invocant(program, work, f"{work}_{run}"))
                theirs.append(max(on_threads(sessions, calls), runner.run(on_tasks(sessions, calls))))
            own, other = statistics.median(ours), statistics.median(theirs)
            print(f"| {sessions} | {own:.0f} | {other:.0f} | {own / other:.1f} |", flush=True)
        DBOS.destroy()


if __name__ == "__main__":
    main(sys.argv[1])
