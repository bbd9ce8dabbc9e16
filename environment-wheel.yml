# What `make wheel` changes in environment.yml. A line here replaces the one there for the same package, and `none`
# removes it. scripts/ensure-wheel-parts.sh adds what comes from Python's packages.
dependencies:
  - sysroot_linux-64 2.28 # The oldest glibc that PyTorch's wheels run on.
  - cuda-version >=13.0,<13.1
  - cuda-nvcc-impl
  - cuda-cudart-dev
  - cuda-cccl
  - libcurl 8.20.* # Later builds need ICU, which is 35 MB.
  - python 3.12.*
  - pip
  - patchelf
  - python-build >=1.2
  - hatchling >=1.27
  - libtorch none
  - libarrow none
  - libparquet none
  - openmpi none
  - rapidcheck none
  - gtest none
  - gmock none
