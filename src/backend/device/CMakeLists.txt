set(runtime_none without_gpu.cpp)
set(runtime_cuda cuda.cpp cuda_launch.cu nccl.cpp)
set(runtime_rocm rocm.cpp nccl.cpp)
# A target of its own, so that it can be compiled without the rest.
add_library(drover_gpu_runtime OBJECT ${runtime_${DROVER_GPU}})
target_include_directories(drover_gpu_runtime PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(drover_gpu_runtime PRIVATE LibTorch fmt::fmt ${gpu_libraries})

add_library(drover_backend_device STATIC gpu.cpp side_stream.cpp $<TARGET_OBJECTS:drover_gpu_runtime>)
target_link_libraries(drover_backend_device PUBLIC drover_backend_kernels_gpu PRIVATE ${gpu_libraries})

if(DROVER_GPU STREQUAL cuda)
  # For scripts/check_ptx.py.
  add_library(drover_gpu_ptx OBJECT EXCLUDE_FROM_ALL cuda_launch.cu)
  set_target_properties(drover_gpu_ptx PROPERTIES CUDA_PTX_COMPILATION ON CUDA_ARCHITECTURES 90-virtual UNITY_BUILD OFF)
  target_include_directories(drover_gpu_ptx PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(drover_gpu_ptx PRIVATE LibTorch ${gpu_libraries})
endif()
