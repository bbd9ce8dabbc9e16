// Every matmul is then one of ours.
#include "backend/kernels/cpu/matmul_paths.h"

namespace drover::kernels::cpu {

bool uses_onednn() { return false; }

bool try_onednn_matmul(const Matrix& /*a*/, const Matrix& /*b*/, const Matrix& /*out*/,
                       const MatmulOptions& /*options*/) {
  return false;
}

}  // namespace drover::kernels::cpu
