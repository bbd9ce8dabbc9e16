// Every product is then one of ours.
#include "kernels/cpu/product_paths.h"

namespace drover::kernels::cpu {

bool uses_onednn() { return false; }

bool try_onednn_product(const Matrix& /*a*/, const Matrix& /*b*/, const Matrix& /*out*/,
                        const ProductOptions& /*options*/) {
  return false;
}

}  // namespace drover::kernels::cpu
