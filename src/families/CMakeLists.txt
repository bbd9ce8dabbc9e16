drover_library(families PUBLIC drover_base)
