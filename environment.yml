# Everything that builds and runs Drover. Tests and linters add tests/environment.yml.
name: drover
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx >=14,<15
  - cmake >=3.28
  - ninja >=1.11
  - ccache >=4.8
  - pkg-config
  - libtorch >=2.10,<2.15 cpu_*
  - onednn >=3.7,<4 omp_*
  - libhwy >=1.3,<2
  - openmpi >=5.0,<6
  - simdjson >=3.10,<5
  - nlohmann_json >=3.11,<4
  - yaml-cpp >=0.8,<1
  - cli11 >=2.4,<3
  - fmt >=11,<13
  - libcurl >=8.5,<9
  - openssl >=3,<4
  - oniguruma >=6.9.10,<7
  - libutf8proc >=2.10,<3
  - libarrow >=21,<26
  - libparquet >=21,<26
  - llama.cpp >=9222 cpu_* # For ggml. The tests also load exports with it.
  - libjpeg-turbo >=3.0,<4
  - libpng >=1.6.43,<1.7
  - libwebp-base >=1.4,<2
  - libexif >=0.6.24,<0.7
  - libedit >=3.1
  - zlib >=1.3,<2
  - zstd >=1.5,<2
  - rapidcheck >=2023.4
  - gtest >=1.15,<2
  - gmock >=1.15,<2
