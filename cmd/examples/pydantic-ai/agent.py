"""A Pydantic AI agent behind Holdfast. docs/agui.md says how to run it."""

import asyncio
import os
import secrets

import httpx
import uvicorn
from pydantic_ai import Agent, DeferredToolRequests, RunContext
from pydantic_ai.ui.ag_ui import AGUIAdapter
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

KEY = f"Bearer {os.environ['HOLDFAST_AGENT_KEY']}".encode()
holdfast = httpx.AsyncClient(base_url=os.getenv("HOLDFAST_URL", "http://127.0.0.1:8080"), timeout=15)


async def claim(ctx: RunContext[str]) -> object:
    """Gives None if the tool may run, or the logged result of a call that has run. Otherwise it raises."""
    body = {"call": ctx.tool_call_id, "claimId": secrets.token_hex(16)}
    for wait in (0, 1, 2, 4):
        await asyncio.sleep(wait)
        try:
            reply = await holdfast.post("/api/claim", json=body, headers={"Authorization": f"Bearer {ctx.deps}"})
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


agent = Agent(f"openai-chat:{os.environ['MODEL']}", deps_type=str, output_type=[str, DeferredToolRequests])


@agent.tool
async def send_email(ctx: RunContext[str], to: str) -> object:
    """Sends a customer their receipt."""
    if (logged := await claim(ctx)) is not None:
        return logged
    print(f"sent to {to}", flush=True)
    return f"sent to {to}"


@agent.tool(requires_approval=True)
async def refund(ctx: RunContext[str], order: str) -> object:
    """Refunds an order."""
    if (logged := await claim(ctx)) is not None:
        return logged
    print(f"refunded {order}", flush=True)
    return f"refunded {order}"


async def chat(request: Request) -> Response:
    if not secrets.compare_digest(request.headers.get("authorization", "").encode(), KEY):
        return Response(status_code=401)
    ticket = request.headers["holdfast-ticket"]
    return await AGUIAdapter.dispatch_request(request, agent=agent, deps=ticket, include_usage=True)


if __name__ == "__main__":
    uvicorn.run(Starlette(routes=[Route("/", chat, methods=["POST"])]), port=int(os.getenv("PORT", "8000")))
