drover_library(model PUBLIC drover_layers drover_data)
