// The ways in which `product` gets its result. Each takes product's arguments, none of them empty.
#pragma once

#include "kernels/cpu/kernels.h"

namespace drover::kernels::cpu {

// Of the SIMD target in use.
bool target_has_avx512();
bool target_multiplies_bf16();

// Reads `b` once, as it is stored. `a` is not transposed, and has so few rows that memory sets the speed.
void few_rows_product(const Matrix& a, const Matrix& b, const Matrix& out, const ProductOptions& options);

// oneDNN's matmul primitive. Returns false, having done nothing, if that has no fast kernel for these operands.
bool try_onednn_product(const Matrix& a, const Matrix& b, const Matrix& out, const ProductOptions& options);

// For any operands, on any processor.
void packed_product(const Matrix& a, const Matrix& b, const Matrix& out, const ProductOptions& options);

}  // namespace drover::kernels::cpu
