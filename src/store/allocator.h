// Where LibTorch gets the memory of CPU tensors.
#pragma once

namespace drover {

// From now on, in this process, CPU tensors come from one Arena.
void use_arena_for_tensors();

}  // namespace drover
