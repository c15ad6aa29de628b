"""Two Pydantic AI agents behind AG-UI: python agent.py PORT MODEL_URL

/chat is a real model. /tools has a scripted one, since a model this small cannot
call tools; its tool, the approval and all the AG-UI events are Pydantic AI's own.
"""

import sys

import uvicorn
from pydantic_ai import Agent, DeferredToolRequests, RunContext
from pydantic_ai.messages import ToolReturnPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.ui.ag_ui import AGUIAdapter
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

port, model_url = sys.argv[1:]
chat = Agent(
    OpenAIChatModel("smollm2", provider=OpenAIProvider(base_url=model_url, api_key="none")),
    model_settings={"temperature": 0, "max_tokens": 60},
)


async def script(messages, _info):
    last = messages[-1].parts[-1]
    if isinstance(last, ToolReturnPart):
        yield f"The tool said: {last.content}"
    elif last.content == "pay":
        yield {0: DeltaToolCall(name="pay", json_args='{"amount": 5}')}
    else:
        yield f"You said: {last.content}"


tools = Agent(FunctionModel(stream_function=script), deps_type=str, output_type=[str, DeferredToolRequests])
payments = []


@tools.tool(requires_approval=True)
def pay(ctx: RunContext[str], amount: int) -> str:
    payments.append(amount)
    return f"{ctx.deps} paid {amount}"


async def serve_chat(request):
    return await AGUIAdapter.dispatch_request(request, agent=chat)


async def serve_tools(request):
    return await AGUIAdapter.dispatch_request(request, agent=tools, deps=request.headers["holdfast-user"])


async def list_payments(_request):
    return JSONResponse(payments)


routes = [
    Route("/chat", serve_chat, methods=["POST"]),
    Route("/tools", serve_tools, methods=["POST"]),
    Route("/payments", list_payments),
]
uvicorn.run(Starlette(routes=routes), host="127.0.0.1", port=int(port), log_level="warning")
