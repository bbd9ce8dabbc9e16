drover_library(objectives PUBLIC drover_engine)
