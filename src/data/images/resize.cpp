#include "data/images/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

namespace drover::data {
namespace {

using config::ResizeFilter;

double radius_of(ResizeFilter filter) { return std::array{1.0, 2.0, 3.0}[static_cast<size_t>(filter)]; }

double weight_at(ResizeFilter filter, double distance) {
  const auto sinc = [](double x) { return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x); };
  const double x = std::abs(distance);
  if (x >= radius_of(filter)) return 0;
  if (filter == ResizeFilter::bilinear) return 1 - x;
  if (filter == ResizeFilter::lanczos) return sinc(x) * sinc(x / 3);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4);  // Keys' cubic, with a = -1/2.
}

// Along one axis: the pixels that each new one is a weighted sum of, in fixed point.
struct AxisTaps {
  std::vector<int64_t> firsts;
  std::vector<std::vector<int32_t>> weights;
  int bits = 22;

  AxisTaps(int64_t from, int64_t to, const Resampling& resampling) {
    const double scale = static_cast<double>(from) / static_cast<double>(to), stretch = std::max(scale, 1.0);
    const double radius = radius_of(resampling.filter) * stretch;
    std::vector<std::vector<double>> exact(to);
    double largest = 0;
    for (int64_t index = 0; index < to; ++index) {
      const double centre = (static_cast<double>(index) + 0.5) * scale;
      const auto nearest_edge = [&](double x) {
        return std::clamp<int64_t>(static_cast<int64_t>(std::floor(x + 0.5)), 0, from);
      };
      std::vector<double>& own = exact[index];
      for (int64_t pixel = firsts.emplace_back(nearest_edge(centre - radius)); pixel < nearest_edge(centre + radius);
           ++pixel)
        own.push_back(weight_at(resampling.filter, (static_cast<double>(pixel) - centre + 0.5) / stretch));
      const double sum = std::accumulate(own.begin(), own.end(), 0.0);
      for (double& weight : own) largest = std::max(largest, weight /= sum);
    }
    const auto fixed = [&](double weight) { return static_cast<int32_t>(std::lround(std::ldexp(weight, bits))); };
    while (resampling.has_short_weights && fixed(largest) > INT16_MAX) --bits;
    for (const std::vector<double>& own : exact)
      std::ranges::transform(own, std::back_inserter(weights.emplace_back()), fixed);
  }

  int32_t half() const { return 1 << (bits - 1); }
  uint8_t level(int32_t sum) const { return static_cast<uint8_t>(std::clamp(sum >> bits, 0, 255)); }
};

Bitmap with_width(const Bitmap& image, int64_t width, const Resampling& resampling) {
  const AxisTaps taps(image.size.width, width, resampling);
  Bitmap out({width, image.size.height});
  for (int64_t y = 0; y < out.size.height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      std::array<int32_t, Bitmap::channels> sums{taps.half(), taps.half(), taps.half()};
      const uint8_t* value = image.at(taps.firsts[x], y);
      for (const int32_t weight : taps.weights[x]) {
        for (int32_t& sum : sums) sum += weight * *value++;
      }
      std::ranges::transform(sums, out.at(x, y), [&](int32_t sum) { return taps.level(sum); });
    }
  }
  return out;
}

Bitmap with_height(const Bitmap& image, int64_t height, const Resampling& resampling) {
  const AxisTaps taps(image.size.height, height, resampling);
  Bitmap out({image.size.width, height});
  std::vector<int32_t> sums(Bitmap::channels * out.size.width);
  for (int64_t y = 0; y < height; ++y) {
    std::ranges::fill(sums, taps.half());
    const uint8_t* value = image.at(0, taps.firsts[y]);
    for (const int32_t weight : taps.weights[y]) {
      for (int32_t& sum : sums) sum += weight * *value++;
    }
    std::ranges::transform(sums, out.at(0, y), [&](int32_t sum) { return taps.level(sum); });
  }
  return out;
}

}  // namespace

Bitmap resized(Bitmap image, const ImageSize& size, const Resampling& resampling) {
  if (size.width != image.size.width) image = with_width(image, size.width, resampling);
  if (size.height != image.size.height) image = with_height(image, size.height, resampling);
  return image;
}

Bitmap padded_to_square(Bitmap image, int64_t side, const Resampling& resampling) {
  const auto whole = static_cast<double>(side);
  const auto longer = static_cast<double>(std::max(image.size.width, image.size.height));
  const auto fitted = [&](int64_t length) {
    return std::max<int64_t>(1, std::llrint(static_cast<double>(length) / longer * whole));
  };
  const ImageSize size{fitted(image.size.width), fitted(image.size.height)};
  image = resized(std::move(image), size, resampling);
  const auto margin = [&](int64_t length) { return std::llrint(static_cast<double>(side - length) / 2); };
  Bitmap square({side, side});
  for (int64_t y = 0; y < size.height; ++y)
    std::copy_n(image.at(0, y), Bitmap::channels * size.width, square.at(margin(size.width), margin(size.height) + y));
  return square;
}

}  // namespace drover::data
