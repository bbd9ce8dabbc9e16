// Where LibTorch gets the memory of CPU tensors.
#pragma once

#include "backend/memory/arena.h"

namespace drover::backend {

Arena& tensor_arena();

// From now on, in this process, CPU tensors come from that arena.
void use_arena_for_tensors();

}  // namespace drover::backend
