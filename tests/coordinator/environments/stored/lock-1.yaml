version: 1
environments:
- runtime: mock
  python: '>=3.11'
  packages:
  - idna>=3
  pins:
  - annotated-types==0.8.0
  - anyio==4.16.0
  - certifi==2026.10.19.post1
  - cffi==2.1.1 ; implementation_name == 'pypy'
  - docstring-parser==0.18.0
  - h11==0.16.0
  - httpcore==1.0.9
  - httpx==0.29.0
  - idna==3.22
  - msgpack==1.2.4
  - psutil==7.2.2
  - pycparser==3.12 ; implementation_name == 'pypy'
  - pydantic==2.14.4
  - pydantic-core==2.50.5
  - pyzmq==27.3.0
  - typing-extensions==4.16.0
  - typing-inspection==0.4.5
