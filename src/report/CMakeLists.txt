drover_library(report PUBLIC drover_base)
