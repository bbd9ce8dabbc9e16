drover_library(kernels_cpu PUBLIC drover_base PRIVATE DNNL::dnnl hwy::hwy OpenMP::OpenMP_CXX)

# Every SIMD target compiles each kernel once more, and these add nothing that the kernels use.
set(unused_targets SSSE3 SSE4 AVX3_DL AVX3_SPR AVX10_2 NEON_BF16 SVE2 SVE2_128)
list(JOIN unused_targets "|HWY_" unused_targets)
target_compile_definitions(drover_kernels_cpu PRIVATE "HWY_DISABLED_TARGETS=(HWY_${unused_targets})")
