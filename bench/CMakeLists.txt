add_executable(peak peak.cpp)
target_include_directories(peak PRIVATE .)
target_link_libraries(peak PRIVATE hwy::hwy OpenMP::OpenMP_CXX)
target_compile_definitions(peak PRIVATE $<TARGET_PROPERTY:drover_kernels_cpu,COMPILE_DEFINITIONS>)
