"""A LangGraph agent behind Holdfast. docs/agui.md says how to run it."""

import asyncio
import os
import secrets
from contextvars import ContextVar
from typing import Annotated

import httpx
import uvicorn
from ag_ui_langgraph import LangGraphAgent, add_langgraph_fastapi_endpoint  # type: ignore[import-untyped]
from fastapi import Depends, FastAPI, HTTPException, Request
from langchain.agents import create_agent
from langchain.tools import InjectedToolCallId, tool
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import interrupt

KEY = f"Bearer {os.environ['HOLDFAST_AGENT_KEY']}".encode()
holdfast = httpx.AsyncClient(base_url=os.getenv("HOLDFAST_URL", "http://127.0.0.1:8080"), timeout=15)
ticket: ContextVar[str] = ContextVar("ticket")  # Not in the graph's config, which checkpoints keep.


async def claim(call: str) -> object:
    """Gives None if the tool may run, or the logged result of a call that has run. Otherwise it raises."""
    body = {"call": call, "claimId": secrets.token_hex(16)}
    for wait in (0, 1, 2, 4):
        await asyncio.sleep(wait)
        try:
            reply = await holdfast.post("/api/claim", json=body, headers={"Authorization": f"Bearer {ticket.get()}"})
        except httpx.TransportError:
            continue
        if not reply.is_server_error:
            answer = reply.raise_for_status().json()
            if answer["granted"]:
                return None
            if answer.get("result", {}).get("status") == "completed":
                output = answer["result"]["output"]
                return "" if output is None else output
            raise RuntimeError("Holdfast did not grant the call, so the tool did not run.")
    raise RuntimeError("Holdfast did not answer at HOLDFAST_URL, so the tool did not run.")


@tool
async def send_email(to: str, call: Annotated[str, InjectedToolCallId]) -> object:
    """Sends a customer their receipt."""
    if (logged := await claim(call)) is not None:
        return logged
    print(f"sent to {to}", flush=True)
    return f"sent to {to}"


@tool
async def refund(order: str, call: Annotated[str, InjectedToolCallId]) -> object:
    """Refunds an order."""
    if not interrupt({"message": f"Refund order {order}?", "toolCallId": call}):
        return "The user did not approve."
    if (logged := await claim(call)) is not None:  # After the last interrupt().
        return logged
    print(f"refunded {order}", flush=True)
    return f"refunded {order}"


async def from_holdfast(request: Request) -> None:
    if not secrets.compare_digest(request.headers.get("authorization", "").encode(), KEY):
        raise HTTPException(401)
    ticket.set(request.headers["holdfast-ticket"])


async def main() -> None:
    async with AsyncSqliteSaver.from_conn_string("checkpoints.db") as checkpointer:
        graph = create_agent(f"openai:{os.environ['MODEL']}", [send_email, refund], checkpointer=checkpointer)
        agent = LangGraphAgent(name="shop", graph=graph, emit_interrupt_outcome=True)
        app = FastAPI(dependencies=[Depends(from_holdfast)])
        add_langgraph_fastapi_endpoint(app, agent)
        await uvicorn.Server(uvicorn.Config(app, port=int(os.getenv("PORT", "8000")))).serve()


if __name__ == "__main__":
    asyncio.run(main())
