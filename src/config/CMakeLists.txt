drover_library(PUBLIC drover_base PRIVATE yaml-cpp::yaml-cpp)
