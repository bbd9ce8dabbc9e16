# What the peer of `make test-gpu`'s benchmark changes in tests/environment.yml.
dependencies:
  - pytorch >=2.10,<2.15 cuda130_*
  - torchvision >=0.25 cuda130_*
