set(runtime_none without_gpu.cpp)
set(runtime_cuda cuda.cpp cuda_launch.cu nccl.cpp)
set(runtime_rocm rocm.cpp nccl.cpp)
# A target of its own, so that it can be compiled without the rest.
add_library(drover_gpu_runtime OBJECT ${runtime_${DROVER_GPU}})
target_include_directories(drover_gpu_runtime PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(drover_gpu_runtime PRIVATE LibTorch fmt::fmt ${gpu_libraries})

add_library(drover_device STATIC gpu.cpp side_stream.cpp $<TARGET_OBJECTS:drover_gpu_runtime>)
target_link_libraries(drover_device PUBLIC drover_plan drover_kernels_gpu PRIVATE ${gpu_libraries})
