drover_library(data PUBLIC drover_config drover_text PRIVATE simdjson::simdjson OpenMP::OpenMP_CXX)
