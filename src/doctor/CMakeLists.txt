drover_library(doctor PUBLIC drover_train)
