name: desk
description: Talks to the customer.
runtime: google-adk
entrypoint: desk.agent:root_agent
requires: {project: ../../desk}
