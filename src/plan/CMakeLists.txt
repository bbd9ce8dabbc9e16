drover_library(plan PUBLIC drover_config drover_families)
