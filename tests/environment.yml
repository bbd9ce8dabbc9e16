# The references that tests and benchmarks compare against, and the linters. Training needs none of it.
name: drover-test
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python >=3.12,<3.14
  - pytorch >=2.10,<2.15 cpu_*
  - torchvision >=0.25 cpu_* # The image processors of transformers need it.
  - pillow >=12,<13
  - tensorboard >=2.18,<3
  - wandb >=0.19,<1
  - scipy >=1.13,<2 # PEFT's LoftQ needs it
  - jinja2 >=3.1,<4
  - pyyaml >=6,<7
  - pytest >=8
  - pytest-xdist >=3.5
  - pytest-timeout >=2.3
  - psutil
  - ruff >=0.14,<1
  - mypy >=1.15
  - types-pyyaml
  - clang-format >=22,<23
  - clang-tools >=22,<23
  - clang >=22,<23 # clang-tidy reads its built-in headers
  - clangxx >=22,<23 # builds the fuzzers
  - compiler-rt >=22,<23
  - pip
  - pip: # conda-forge's are months or years older
      - transformers >=5.27,<5.28
      - peft >=0.22,<0.23
      - trl >=1.20,<1.21
      - datasets >=4,<6
      - bitsandbytes >=0.51,<0.52
      - torchao >=0.18,<0.19
      - sentencepiece >=0.2,<0.3
