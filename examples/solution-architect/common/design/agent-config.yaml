name: design
description: Chooses the parts of a system.
runtime: google-adk
skills: [web-service-design]
