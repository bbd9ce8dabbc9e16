# What `make cuda` changes in environment.yml. A line here replaces the one there for the same package.
dependencies:
  - libtorch >=2.10,<2.15 cuda130_*
  - cuda-version >=13.0,<13.1
  - cuda-nvcc
  - cuda-libraries-dev
  - cuda-nvtx-dev
  - nccl >=2.28,<3
