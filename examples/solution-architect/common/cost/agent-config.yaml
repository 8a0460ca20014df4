name: cost
description: Works out what a design costs a month.
runtime: google-adk
tools: [estimate]
idempotent: [estimate]
