drover_library(PUBLIC drover_checkpoint PRIVATE GgmlBase OpenMP::OpenMP_CXX)
