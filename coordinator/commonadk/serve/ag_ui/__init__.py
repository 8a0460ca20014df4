"""AG-UI: the client keeps the conversation, and each request starts a run or resumes one."""
