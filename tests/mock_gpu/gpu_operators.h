// The operators that ATen has only for GPUs, on CPU tensors. They keep to the shapes and limits that ATen states.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace drover::mock {

// Returns false, having done nothing, for any other operator.
bool run_gpu_operator(const c10::OperatorHandle& op, torch::jit::Stack& stack);

}  // namespace drover::mock
