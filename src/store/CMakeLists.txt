drover_library(store PUBLIC drover_comm)
