drover_library(ops PUBLIC drover_store PRIVATE drover_kernels_cpu)
