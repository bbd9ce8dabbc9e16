// Turns Group's collectives on lists of tensors into few of NCCL's calls.
//
// A large tensor is worth a call of its own, in place. Small ones are copied into a bucket that takes one call, and so
// is all that travels in a narrower type than it has.
#pragma once

#include "comm/gpu_link.h"

namespace drover::comm {

GpuLink::Work gathering(const Group::Parts& parts, int64_t own_rank);
GpuLink::Work scattered_summing(const Group::Parts& parts, const std::vector<at::Tensor>& sums, int64_t own_rank,
                                at::ScalarType sent_type);
GpuLink::Work summing(const std::vector<at::Tensor>& tensors, at::ScalarType sent_type);

}  // namespace drover::comm
