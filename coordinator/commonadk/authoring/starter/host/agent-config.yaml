name: host
description: Talks to the user.
runtime: openai
