// The lower tier in host memory.
#include <ATen/ops/empty.h>

#include "store/lower_tier.h"

namespace drover {
namespace {

class HostShelf final : public Shelf {
 public:
  explicit HostShelf(int64_t bytes) : bytes_(at::empty({bytes}, at::kByte)) {}

  std::future<void> read(int64_t offset, const at::Tensor& into) override { return copy(part(offset, into), into); }
  std::future<void> write(int64_t offset, const at::Tensor& from) override { return copy(from, part(offset, from)); }

 private:
  at::Tensor part(int64_t offset, const at::Tensor& like) const {
    return bytes_.narrow(0, offset, static_cast<int64_t>(like.nbytes())).view(like.scalar_type()).view(like.sizes());
  }

  static std::future<void> copy(const at::Tensor& from, const at::Tensor& to) {
    to.copy_(from);
    std::promise<void> done;
    done.set_value();
    return done.get_future();
  }

  at::Tensor bytes_;
};

class HostTier final : public LowerTier {
 public:
  std::unique_ptr<Shelf> reserve(int64_t bytes) override { return std::make_unique<HostShelf>(bytes); }
};

}  // namespace

std::unique_ptr<LowerTier> make_host_tier() { return std::make_unique<HostTier>(); }

}  // namespace drover
