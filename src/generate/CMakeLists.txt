drover_library(generate PUBLIC drover_model)
