name: price
runtime: python
entrypoint: cover:price
