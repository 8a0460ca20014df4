"""AG-UI: the client keeps the conversation, and each request is a run or carries one on."""
