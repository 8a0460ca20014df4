"""The providers' own clients, set up for an agent's model."""
