drover_library(engine PUBLIC drover_model)
