name: policy
description: Says what the policy pays for a claim.
runtime: crewai
entrypoint: policy.crew:crew
requires: {project: ../../policy}
