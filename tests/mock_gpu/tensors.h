// Tensors that say they are on a GPU, and hide one on the CPU. As on a real one, their memory cannot be read, and an
// operator that mixes them with CPU tensors throws.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

namespace drover::mock {

// From now on, this thread's operators go through the mock.
void intercept_operators();

// The CPU tensor behind `tensor`.
const at::Tensor& hidden(const at::Tensor& tensor);

// Notes work that a real GPU would have queued. Reading a result after some is a wait.
void count_launch(const std::string& name);

// Counts memory that an operator holds only while it runs.
void take_workspace(int64_t bytes);

// Whether MOCK_LACKS names it.
bool lacks(std::string_view feature);

// What MOCK_MEMORY limits, in bytes.
int64_t peak_bytes();

}  // namespace drover::mock
