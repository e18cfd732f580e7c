"""Builds an agent with plain functions as its tools on each framework whose tools are hooked.

A builder returns an async function of the question. This module imports nothing of checkrein or of the tests.
"""

MODEL = "gpt-4.1-mini"


def graph_model():
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model=MODEL, use_responses_api=False)


def pydantic_model():
    from pydantic_ai.models.openai import OpenAIChatModel

    return OpenAIChatModel(MODEL)


def sdk_model():
    import agents
    import openai

    agents.set_trace_processors([])  # The default one exports to OpenAI.
    return agents.OpenAIChatCompletionsModel(MODEL, openai.AsyncOpenAI())


def on_langgraph(tools):
    from langgraph.prebuilt import create_react_agent

    graph = create_react_agent(graph_model(), tools)

    async def answer(question):
        return (await graph.ainvoke({"messages": [("user", question)]}))["messages"][-1].content

    return answer


def on_pydantic_ai(tools):
    from pydantic_ai import Agent

    agent = Agent(pydantic_model(), tools=tools)

    async def answer(question):
        return (await agent.run(question)).output

    return answer


def on_agents_sdk(tools, **options):
    import agents

    agent = agents.Agent("shop", model=sdk_model(), tools=[agents.function_tool(each) for each in tools])
    config = agents.RunConfig(**options)

    async def answer(question):
        return (await agents.Runner.run(agent, question, run_config=config)).final_output

    return answer


BUILDERS = {"langgraph": on_langgraph, "pydantic-ai": on_pydantic_ai, "openai-agents": on_agents_sdk}
