name: writer
description: Writes the reply to the customer.
runtime: openai
tools: [customer_name]
idempotent: [customer_name]
