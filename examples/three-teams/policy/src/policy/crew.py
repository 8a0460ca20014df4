from crewai import Agent, Crew, Task
from crewai.tools import tool

MODEL = "openai/gpt-4o"
CLAUSES = {"water": "Water damage is covered, less an excess of $150.", "theft": "Theft is covered up to $500."}


@tool
def read_clause(topic: str) -> str:
    """Read what the policy says on water or on theft."""
    return CLAUSES.get(topic, "The policy does not cover that.")


reader = Agent(
    role="reader",
    goal="Find the clause that applies.",
    backstory="You know the policy.",
    tools=[read_clause],
    llm=MODEL,
)
assessor = Agent(role="assessor", goal="Say what is owed.", backstory="You are exact about sums.", llm=MODEL)
crew = Crew(
    agents=[reader, assessor],
    tasks=[
        Task(description="Find the clause for this claim: {claim}", expected_output="The clause.", agent=reader),
        Task(description="Assess this claim: {claim}", expected_output="The amount, and why.", agent=assessor),
    ],
)
