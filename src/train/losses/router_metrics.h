// How a step's tokens spread over the experts.
#pragma once

#include <vector>

namespace drover::train {

struct RouterMetrics {
  double aux_loss = 0;              // Before its coefficient.
  std::vector<double> expert_load;  // Each expert's share of the routers' top-k choices, over all blocks.
  double expert_load_max = 0;       // The largest share in any one block.
  double expert_dropped = 0;        // The share of choices that found their expert full.
};

}  // namespace drover::train
