// The ways in which `matmul` gets its result. Each takes matmul's arguments, none of them empty.
#pragma once

#include "backend/kernels/cpu/kernels.h"

namespace drover::kernels::cpu {

// Of the SIMD target in use.
bool target_has_avx512();
bool target_multiplies_bf16();

// Reads `b` once, as it is stored. `a` is not transposed, and has so few rows that memory sets the speed.
void few_rows_matmul(const Matrix& a, const Matrix& b, const Matrix& out, const MatmulOptions& options);

// For some dozens of rows and a transposed `b`. It reads `b` as it is stored too, and packs `a` in its place.
void swapped_matmul(const Matrix& a, const Matrix& b, const Matrix& out, const MatmulOptions& options);

// oneDNN's matmul primitive. Returns false, having done nothing, if that has no fast kernel for these operands.
bool try_onednn_matmul(const Matrix& a, const Matrix& b, const Matrix& out, const MatmulOptions& options);

// For any operands, on any processor. It alone takes a low-rank term: one, for all columns, if `a` is not transposed.
void packed_matmul(const Matrix& a, const Matrix& b, const Matrix& out, const MatmulOptions& options);

}  // namespace drover::kernels::cpu
