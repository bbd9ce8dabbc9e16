drover_library(train PUBLIC drover_methods)
