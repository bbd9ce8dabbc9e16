// Chooses among a GPU's kernels of attention.
#pragma once

#include <map>
#include <tuple>

#include "backend/ops/gpu_attention_kernels.h"

namespace drover::ops {

class AttentionKernels {
 public:
  struct Choice {
    const Operations* operations = nullptr;
    const char* name = nullptr;  // Its name in a profile.
  };

  AttentionKernels(bool tries_cudnn, LaunchKernel launch)
      : tries_cudnn_(tries_cudnn), banded_(launch ? make_banded_attention(std::move(launch)) : nullptr) {}

  // Which of them a build and a GPU have cannot be asked. So the first call for a kind of problem tries each on a small
  // one, takes the first that agrees with the reference kernel, and notes its name and why those before it would not
  // do. The order is flash, memory-efficient, banded, and the reference kernel. cuDNN replaces flash if it is faster.
  const Operations& best_for(const Attention& attention);

 private:
  Choice choose(const Attention& attention) const;
  bool prefers_cudnn(const Attention& attention);

  bool tries_cudnn_;
  std::unique_ptr<Operations> banded_;
  // By type, head size, and whether it has a window, a soft cap, dropout and each kind of lookahead.
  std::map<std::tuple<at::ScalarType, int64_t, bool, bool, bool, bool, bool>, Choice> chosen_;
  // By tokens, document length, query columns and head size.
  std::map<std::array<int64_t, 4>, bool> is_cudnn_faster_;
};

}  // namespace drover::ops
