add_executable(peak peak.cpp)
target_include_directories(peak PRIVATE .)
target_link_libraries(peak PRIVATE hwy::hwy OpenMP::OpenMP_CXX)
target_compile_definitions(peak PRIVATE $<TARGET_PROPERTY:drover_backend_kernels_cpu,COMPILE_DEFINITIONS>)

add_executable(decode decode.cpp)
target_link_libraries(decode PRIVATE drover_train_step drover_engine_generation)
