drover_library(generate PUBLIC drover_engine PRIVATE OpenMP::OpenMP_CXX)
