drover_library(store PUBLIC drover_plan torch)
