drover_library(kernels_cpu PUBLIC drover_base PRIVATE DNNL::dnnl hwy::hwy OpenMP::OpenMP_CXX)
