drover_library(plan PUBLIC drover_config drover_data drover_families)
set_source_files_properties(memory_plan.cpp PROPERTIES COMPILE_DEFINITIONS
                                                       "DROVER_LINKS_GPU_LIBRARIES=$<NOT:$<STREQUAL:${DROVER_GPU},none>>")
