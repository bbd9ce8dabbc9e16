drover_library(data PUBLIC drover_data_files drover_text PRIVATE OpenMP::OpenMP_CXX)
