drover_library(PUBLIC drover_params)
