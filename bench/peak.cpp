// Usage: peak fp32|bf16|memory
// Prints the GFLOP/s of this machine's vector units on OpenMP's threads, or the GB/s at which they read memory: the
// best of many short bursts, and their median, which is lower where cores are shared with other machines.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "peak.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <omp.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

HWY_BEFORE_NAMESPACE();
namespace drover::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;

constexpr int rounds = 20'000'000;

// Twelve sums that do not depend on each other hide the latency of each. Returns the additions of vectors.
template <class Step>
HWY_INLINE double repeat(volatile float& seed, const Step& step) {
  const auto start = [&]() HWY_ATTR { return hn::Set(Tag(), seed); };
  auto a = start(), b = start(), c = start(), d = start(), e = start(), f = start();
  auto g = start(), h = start(), i = start(), j = start(), k = start(), l = start();
  const auto each = [&](auto&... sums) HWY_ATTR { (step(sums), ...); };
  for (int round = 0; round < rounds; ++round) each(a, b, c, d, e, f, g, h, i, j, k, l);
  const auto total = [&](auto... sums) HWY_ATTR { return (hn::ReduceSum(Tag(), sums) + ...); };
  seed = total(a, b, c, d, e, f, g, h, i, j, k, l);
  return 12.0 * rounds;
}

// Returns the operations, a multiply-add being 2. Without bf16 instructions, bf16 is multiplied as fp32.
double work(bool bf16) {
  volatile float seed = 1e-3F;
  const auto lanes = static_cast<double>(hn::Lanes(Tag()));
  const auto factor = hn::Set(Tag(), seed);
  if (!bf16 || !HWY_NATIVE_DOT_BF16)
    return 2 * lanes * repeat(seed, [&](auto& sum) HWY_ATTR { sum = hn::MulAdd(factor, factor, sum); });
  const auto pairs =
      hn::BitCast(hn::Repartition<hwy::bfloat16_t, Tag>(), hn::Set(hn::RebindToUnsigned<Tag>(), 0x3A833A83U));
  auto unused = hn::Zero(Tag());
  return 4 * lanes * repeat(seed, [&](auto& sum) HWY_ATTR {
           sum = hn::ReorderWidenMulAccumulate(Tag(), pairs, pairs, sum, unused);
         });
}

// Reads several streams at once, which keeps more requests under way than one does. Returns the bytes.
double read_memory(const float* values, size_t count) {
  constexpr size_t streams = 4, ahead = 1024;
  auto sum = hn::Zero(Tag());
  const size_t length = count / streams;
  for (size_t at = 0; at < length; at += hn::Lanes(Tag())) {
    for (size_t stream = 0; stream < streams; ++stream) {
      __builtin_prefetch(values + stream * length + at + ahead, 0, 2);
      sum = hn::Or(sum, hn::LoadU(Tag(), values + stream * length + at));
    }
  }
  [[maybe_unused]] const volatile float result = hn::ReduceSum(Tag(), sum);
  return static_cast<double>(count * sizeof(float));
}

}  // namespace
}  // namespace drover::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace drover {
namespace {

HWY_EXPORT(work);
HWY_EXPORT(read_memory);

constexpr size_t floats_of_a_thread = size_t{64} << 20;

// On huge pages, like Drover's tensors.
const float* own_memory() {
  thread_local const float* const memory = [] {
    void* const start = std::aligned_alloc(size_t{2} << 20, floats_of_a_thread * sizeof(float));
    ::madvise(start, floats_of_a_thread * sizeof(float), MADV_HUGEPAGE);
    return static_cast<float*>(std::memset(start, 1, floats_of_a_thread * sizeof(float)));
  }();
  return memory;
}

double one_burst(std::string_view kind) {
  const double start = omp_get_wtime();
  double amount = 0;
#pragma omp parallel reduction(+ : amount)
  amount += kind == "memory" ? HWY_DYNAMIC_DISPATCH(read_memory)(own_memory(), floats_of_a_thread)
                             : HWY_DYNAMIC_DISPATCH(work)(kind == "bf16");
  return amount / (omp_get_wtime() - start) / 1e9;
}

}  // namespace
}  // namespace drover

int main(int count, char** words) {
  std::array<double, 61> bursts{};
  for (double& burst : bursts) burst = drover::one_burst(count > 1 ? words[1] : "fp32");
  std::ranges::sort(bursts);
  std::printf("%.1f %.1f\n", bursts.back(), bursts[bursts.size() / 2]);
}
#endif
