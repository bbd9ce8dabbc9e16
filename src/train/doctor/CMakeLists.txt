drover_library(PUBLIC drover_train)
