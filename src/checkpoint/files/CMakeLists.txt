drover_library(PUBLIC drover_comm)
