drover_library(optim PUBLIC drover_ops)
