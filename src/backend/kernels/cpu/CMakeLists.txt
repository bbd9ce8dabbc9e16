if(DROVER_WITH_ONEDNN)
  drover_library(WITHOUT without_onednn.cpp PUBLIC drover_base PRIVATE DNNL::dnnl hwy::hwy OpenMP::OpenMP_CXX)
  # LibTorch holds another oneDNN and exports some of its template functions. If those were found first, ours would set up
  # the other's kernels and multiply with its slow reference code. Link options come before all libraries.
  target_link_options(drover_backend_kernels_cpu INTERFACE "LINKER:--push-state,--no-as-needed,$<TARGET_FILE:DNNL::dnnl>,--pop-state")
else()
  drover_library(WITHOUT matmul_onednn.cpp PUBLIC drover_base PRIVATE hwy::hwy OpenMP::OpenMP_CXX)
endif()

# Every SIMD target compiles each kernel once more, and these add nothing that the kernels use.
set(unused_targets SSSE3 SSE4 AVX3_DL AVX3_SPR AVX10_2 NEON_BF16 SVE2 SVE2_128)
list(JOIN unused_targets "|HWY_" unused_targets)
target_compile_definitions(drover_backend_kernels_cpu PRIVATE "HWY_DISABLED_TARGETS=(HWY_${unused_targets})")

# Highway includes each source once for every target.
set_target_properties(drover_backend_kernels_cpu PROPERTIES UNITY_BUILD OFF)
