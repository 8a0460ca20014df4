name: researcher
description: Finds what the notes say about a question.
tools: [search_notes]
