drover_library(PUBLIC drover_engine)
