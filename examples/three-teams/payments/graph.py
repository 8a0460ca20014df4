"""The payments team's LangGraph graph."""

from langchain.agents import create_agent


def send_payment(customer: str, amount: int) -> str:
    """Pay a customer, in dollars."""
    return f"${amount} is on its way to {customer}."


graph = create_agent("openai:gpt-5-mini", [send_payment], system_prompt="Make the payment that you are asked for.")
