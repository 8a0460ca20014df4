"""The front desk, an ADK app."""
