"""Who is asking, what they may see and decide, and how often."""
