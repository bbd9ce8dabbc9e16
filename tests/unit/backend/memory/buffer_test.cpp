#include "backend/memory/buffer.h"

#include <ATen/ops/arange.h>

#include "support/scratch.h"

namespace drover::backend {
namespace {

TEST(Buffer, BehavesAlikeOnTheDeviceAndInAFile) {
  const testing::ScratchFolder folder;
  const auto file = make_file_tier(folder.path(), 0);
  EXPECT_TRUE(fs::is_empty(folder.path()));
  for (OffloadTier* tier : {static_cast<OffloadTier*>(nullptr), file.get()}) {
    const Buffer neighbour(7, at::kFloat, tier);
    const Buffer buffer(10, at::kBFloat16, tier);
    buffer.zero();
    BufferView view = buffer.open(3, 4, Buffer::Fill::anything);
    view.tensor().copy_(at::arange(1, 5));
    view.put();
    neighbour.zero();
    const at::Tensor seen = buffer.open(2, 6).tensor().to(at::kInt);
    EXPECT_EQ(std::vector(seen.data_ptr<int>(), seen.data_ptr<int>() + 6), std::vector({0, 1, 2, 3, 4, 0}));
  }
}

}  // namespace
}  // namespace drover::backend
