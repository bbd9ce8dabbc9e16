drover_library(PUBLIC drover_comm PRIVATE OpenMP::OpenMP_CXX)
