drover_library(layers PUBLIC drover_ops)
