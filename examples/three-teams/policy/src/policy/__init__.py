"""The policy team's CrewAI crew."""
