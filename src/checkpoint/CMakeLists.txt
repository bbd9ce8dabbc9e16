drover_library(checkpoint PUBLIC drover_store drover_data drover_hub PRIVATE OpenMP::OpenMP_CXX)
