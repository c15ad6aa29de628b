"""A LangGraph agent with no claims, which prints its URL.

Its model is scripted, and answers with the conversation that it got.
/default has the adapter's defaults, and /outcome reports interrupts as AG-UI 1.0 does, with no raw events.
"""

import socket

import uvicorn
from ag_ui_langgraph import LangGraphAgent, add_langgraph_fastapi_endpoint
from fastapi import FastAPI
from langchain.agents import create_agent
from langchain.agents.middleware import after_model, before_model
from langchain.tools import tool
from langchain_core.language_models.chat_models import BaseChatModel, generate_from_stream
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt

payments = []


class Scripted(BaseChatModel):
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, **_):
        return generate_from_stream(self._stream(messages))

    def _stream(self, messages, *_, **__):
        verb, *payees = messages[-1].text.split()
        if messages[-1].type == "human" and verb == "pay":
            for i, payee in enumerate(payees):
                for piece in {"name": "pay", "id": f"call-{payee}"}, {"args": f'{{"payee":"{payee}"}}'}:
                    yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[{"index": i, **piece}]))
        elif messages[-1].type == "human" and verb == "batch":  # As from a server that sends its calls whole.
            calls = [
                {"index": i, "name": "pay", "id": f"call-{payee}", "args": f'{{"payee":"{payee}"}}'}
                for i, payee in enumerate(payees)
            ]
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=calls))
        else:
            heard = ",".join("answer" if m.type == "ai" and m.text else m.text[:6] or "calls" for m in messages)
            yield ChatGenerationChunk(message=AIMessageChunk(f"Heard {heard}"))


@tool
def pay(payee: str) -> str:
    """Pays."""
    if not interrupt(f"Pay {payee}?"):
        return "unpaid"
    payments.append(payee)
    return "paid"


@before_model
def block(state, _runtime):
    if state["messages"][-1].text == "forbidden":
        raise ValueError("Not allowed.")


@after_model
def redact(state, _runtime):
    last = state["messages"][-1]
    return {"messages": [last.model_copy(update={"content": last.text.replace("1234", "****")})]}


graph = create_agent(Scripted(), [pay], middleware=[block, redact], checkpointer=InMemorySaver())
app = FastAPI()
add_langgraph_fastapi_endpoint(app, LangGraphAgent(name="g", graph=graph), "/default")
lean = LangGraphAgent(name="g", graph=graph, emit_interrupt_outcome=True, emit_raw_events=False)
add_langgraph_fastapi_endpoint(app, lean, "/outcome")
app.get("/payments")(lambda: payments)
app.get("/threads")(lambda: len(graph.checkpointer.storage))
listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
