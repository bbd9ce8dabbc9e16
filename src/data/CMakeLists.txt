drover_library(PUBLIC drover_data_files drover_data_chat PRIVATE OpenMP::OpenMP_CXX)
