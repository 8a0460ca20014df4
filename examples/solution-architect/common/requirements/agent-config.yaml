name: requirements
description: Finds out what a system has to do.
runtime: google-adk
skills: [gather-requirements]
builtins: [ask_user]
