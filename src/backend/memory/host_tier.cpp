// The lower tier in host memory. It pins one region itself, since LibTorch would round each request up to a power of
// two.
#include <ATen/ops/empty.h>
#include <fmt/format.h>

#include "backend/device/gpu.h"
#include "backend/device/side_stream.h"
#include "backend/memory/extents.h"
#include "backend/memory/offload_tier.h"
#include "base/log.h"
#include "base/words.h"

namespace drover::backend {
namespace {

constexpr int64_t alignment = 256;
constexpr int64_t mebibyte = int64_t{1} << 20;

// As much of `wanted` bytes as the system will pin. It is one region, since a copy may not span two.
at::Tensor pinned_region(int64_t wanted) {
  at::Tensor region = at::empty({wanted}, at::kByte);
  while (region.numel() > 0 && !gpu_runtime()->pin(region.data_ptr(), region.nbytes())) {
    const int64_t fewer = region.numel() / 2;
    region.reset();
    region = at::empty({fewer >= mebibyte ? fewer : 0}, at::kByte);
  }
  if (region.numel() < wanted) {
    log_warning(fmt::format("the system pinned {} of the {} of host memory for offloading, so copies will be slower",
                            format_bytes(region.numel()), format_bytes(wanted)));
  }
  return region;
}

class HostTier final : public OffloadTier {
 public:
  explicit HostTier(int64_t expected_bytes) : pinned_(pinned_region(expected_bytes + mebibyte)) {}
  HostTier(const HostTier&) = delete;
  HostTier& operator=(const HostTier&) = delete;
  ~HostTier() override {
    if (pinned_.numel() > 0) gpu_runtime()->unpin(pinned_.data_ptr());
  }

  std::unique_ptr<OffloadStorage> reserve(int64_t bytes) override {
    return std::make_unique<HostStorage>(*this, bytes);
  }

 private:
  class HostStorage final : public OffloadStorage {
   public:
    // One that does not fit in the region has memory of its own, which is only slower.
    HostStorage(HostTier& tier, int64_t bytes)
        : tier_(tier),
          start_(static_cast<int64_t>(tier.extents_.take((bytes / alignment + 1) * alignment))),
          bytes_(start_ + bytes <= tier.pinned_.numel() ? tier.pinned_.narrow(0, start_, bytes)
                                                        : at::empty({bytes}, at::kByte)) {}
    HostStorage(const HostStorage&) = delete;
    HostStorage& operator=(const HostStorage&) = delete;
    ~HostStorage() override { tier_.extents_.give_back(start_); }

    std::future<void> read(int64_t offset, const at::Tensor& into) override {
      return tier_.copy(part(offset, into), into);
    }
    std::future<void> write(int64_t offset, const at::Tensor& from) override {
      return tier_.copy(from, part(offset, from));
    }

   private:
    at::Tensor part(int64_t offset, const at::Tensor& like) const {
      return bytes_.narrow(0, offset, static_cast<int64_t>(like.nbytes())).view(like.scalar_type()).view(like.sizes());
    }

    HostTier& tier_;
    int64_t start_;
    at::Tensor bytes_;
  };

  std::future<void> copy(const at::Tensor& from, const at::Tensor& to) const {
    c10::Event end = stream_.run([&] { to.copy_(from, /*non_blocking=*/true); });
    return std::async(std::launch::deferred, [this, copied = std::move(end)] { stream_.await(copied); });
  }

  at::Tensor pinned_;
  Extents extents_;
  SideStream stream_;
};

}  // namespace

std::unique_ptr<OffloadTier> make_host_tier(int64_t expected_bytes) {
  return std::make_unique<HostTier>(expected_bytes);
}

}  // namespace drover::backend
