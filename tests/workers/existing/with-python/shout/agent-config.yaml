name: shout
runtime: python
entrypoint: string:capwords
