name: draft
runtime: openai
tools: [write_letter]
