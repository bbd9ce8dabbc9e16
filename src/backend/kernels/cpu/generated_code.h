// oneDNN generates code for each shape of matmul, and keeps that of the shapes it saw last.
#pragma once

#include <cstdint>

namespace drover::kernels::cpu {

// A micro-batch has about half as many, and token counts seldom repeat.
constexpr int kept_matmul_shapes = 128;
// A shape of its fp32 matmuls takes 450 KiB with AVX-512.
constexpr int64_t generated_code_bytes = int64_t{kept_matmul_shapes} * 512 * 1024;

}  // namespace drover::kernels::cpu
