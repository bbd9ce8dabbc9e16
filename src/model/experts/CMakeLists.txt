drover_library(PUBLIC drover_model)
