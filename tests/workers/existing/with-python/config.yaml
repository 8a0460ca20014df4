# `make environments` builds the environment of `runtime: python` from this project.
name: with-python
