drover_library(PUBLIC drover_base PRIVATE drover_config drover_hub)
configure_file(drover_wandb.py ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/drover_wandb.py COPYONLY)
