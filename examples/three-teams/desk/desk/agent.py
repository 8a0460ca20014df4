from google.adk.agents import LlmAgent

CLAIMS = {"C7": {"customer": "Corner Cafe", "damage": "a burst pipe", "amount": 900}}


def find_claim(claim_id: str) -> dict[str, object]:
    """Look up a claim."""
    return CLAIMS.get(claim_id, {"error": f"there is no claim {claim_id}"})


root_agent = LlmAgent(
    name="desk",
    model="gemini-2.5-flash",
    instruction="Settle the customer's claim. Look it up, find out what the policy covers, and have that amount paid.",
    tools=[find_claim],
)
