drover_library(config PUBLIC drover_base PRIVATE yaml-cpp::yaml-cpp)
