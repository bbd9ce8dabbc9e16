#include "checkpoint/loading/quantiser.h"

#include <ATen/ops/zeros.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "checkpoint/files/encoded_tensors.h"

namespace drover::checkpoint {
namespace {

using kernels::nf4_block;
using kernels::nf4_group;

constexpr int64_t blocks_in_group = nf4_group / nf4_block;

float inverse(float scale) { return 1 / std::max(scale, 1e-38F); }

float largest_magnitude(const float* values, int64_t count) {
  float largest = 0;
#pragma omp simd reduction(max : largest)
  for (int64_t index = 0; index < count; ++index) largest = std::max(largest, std::abs(values[index]));
  return largest;
}

// Of the nearest value, or the lower of two.
uint8_t scale_code(float value) {
  const auto& values = kernels::nf4_scale_values;
  size_t code = 0;
  for (size_t step = values.size() / 2; step > 0; step /= 2)
    code += step * static_cast<size_t>(value > (values[code + step - 1] + values[code + step]) / 2);
  return static_cast<uint8_t>(code);
}

// The same for a block of weights, as counts of the bounds below each, which compile to vector code.
std::array<int32_t, nf4_block> nf4_codes(const float* weights, int64_t count, float factor) {
  std::array<float, nf4_block> scaled{};
  std::copy_n(weights, count, scaled.begin());
  for (float& value : scaled) value *= factor;
  std::array<int32_t, nf4_block> codes{};
  for (size_t code = 1; code < kernels::nf4_values.size(); ++code) {
    const float bound = (kernels::nf4_values[code - 1] + kernels::nf4_values[code]) / 2;
#pragma omp simd
    for (size_t index = 0; index < codes.size(); ++index) codes[index] += static_cast<int32_t>(scaled[index] > bound);
  }
  return codes;
}

void encode_int8(std::span<const float> whole_row, const Range& columns, uint8_t* out) {
  const float largest = largest_magnitude(whole_row.data(), std::ssize(whole_row));
  const float step = largest / 127, factor = largest > 1e-36F ? 1 / largest * 127 : 0;  // Rounded as in bitsandbytes.
  std::memcpy(out, &step, sizeof step);
  for (int64_t column = 0; column < columns.count; ++column)
    out[4 + column] = static_cast<uint8_t>(std::lrint(whole_row[columns.first + column] * factor));
}

}  // namespace

void round_to_nf4(std::span<float> weights) {
#pragma omp parallel for
  for (int64_t first = 0; first < std::ssize(weights); first += nf4_block) {
    float* const block = weights.data() + first;
    const int64_t count = std::min<int64_t>(nf4_block, std::ssize(weights) - first);
    const float scale = largest_magnitude(block, count);
    const auto codes = nf4_codes(block, count, inverse(scale));
    for (int64_t index = 0; index < count; ++index) block[index] = kernels::nf4_values[codes[index]] * scale;
  }
}

void require_finite(const at::Tensor& values, const params::Parameter& parameter) {
  if (std::isfinite(values.sum().item<float>())) return;
  throw InputError({}, fmt::format("`{}` has weights that are not finite", parameter.name), "Download the model again");
}

Quantiser::Quantiser(const InitialWeights& weights, const params::ParameterTable& table, params::ParameterId id)
    : weights_(weights), parameter_(table[id]), id_(id) {
  if (parameter_.quantisation != kernels::Quantisation::nf4) return;
  measure_blocks(table);
  const int64_t blocks = std::ssize(block_scales_);
  mean_scale_ = static_cast<float>(std::accumulate(block_scales_.begin(), block_scales_.end(), 0.0) /
                                   static_cast<double>(blocks));
  group_scales_.resize(divide_rounding_up(blocks, blocks_in_group));
  for (int64_t block = 0; block < blocks; ++block) {
    float& scale = group_scales_[block / blocks_in_group];
    scale = std::max(scale, std::abs(block_scales_[block] - mean_scale_));
  }
}

void Quantiser::measure_blocks(const params::ParameterTable& table) {
  block_scales_.resize(divide_rounding_up(parameter_.size(), nf4_block));
  for (const params::Chunk& chunk : params::chunks_of(table, id_)) {
    const at::Tensor values = weights_.read(chunk).to(at::kFloat).contiguous();
    const float* const elements = values.const_data_ptr<float>();
    const int64_t first = chunk.first_row * parameter_.row_size(), end = first + values.numel();
#pragma omp parallel for
    for (int64_t block = first / nf4_block; block < divide_rounding_up(end, nf4_block); ++block) {
      const int64_t from = std::max(first, block * nf4_block), to = std::min(end, (block + 1) * nf4_block);
      block_scales_[block] = std::max(block_scales_[block], largest_magnitude(elements + from - first, to - from));
    }
  }
}

// `first_element` is the place of the first of `weights` in the flattened matrix.
void Quantiser::encode_nf4(const float* weights, int64_t first_element, int64_t count, uint8_t* out) const {
  const kernels::Nf4Row layout(count);
  const auto phase = static_cast<int32_t>(first_element % nf4_group);
  const int64_t first_group = first_element / nf4_group, last_group = (first_element + count - 1) / nf4_group;
  std::memcpy(out, &phase, sizeof phase);
  std::memcpy(out + 4, &mean_scale_, sizeof mean_scale_);
  std::memcpy(out + kernels::Nf4Row::group_scales, &group_scales_[first_group],
              (last_group - first_group + 1) * sizeof(float));
  uint8_t* block_code = out + layout.block_codes;
  for (int64_t block = first_element / nf4_block, index = 0; index < count; ++block) {
    const float scale = block_scales_[block];
    *block_code++ = scale_code((scale - mean_scale_) * inverse(group_scales_[block / blocks_in_group]));
    const int64_t size = std::min(count, (block + 1) * nf4_block - first_element) - index;
    const auto codes = nf4_codes(weights + index, size, inverse(scale));
    for (const int32_t code : std::span(codes).first(size)) {
      out[layout.codes + index / 2] |= code << (index % 2 == 0 ? 4 : 0);
      ++index;
    }
  }
}

at::Tensor Quantiser::encode(const Range& rows, const Range& columns) const {
  if (is_published(parameter_.quantisation)) return read_block_rows(weights_.stored(id_), rows, columns);
  const at::Tensor values = weights_.read({id_, rows.first, rows.count}).to(at::kFloat).contiguous();
  require_finite(values, parameter_);
  const int64_t width = parameter_.row_size(), bytes = quantised_row_bytes(parameter_.quantisation, columns.count);
  at::Tensor encoded = at::zeros({rows.count, bytes}, at::kByte);
  const float* const elements = values.const_data_ptr<float>();
  auto* const out = encoded.data_ptr<uint8_t>();
#pragma omp parallel for
  for (int64_t row = 0; row < rows.count; ++row) {
    if (parameter_.quantisation == kernels::Quantisation::int8) {
      encode_int8({elements + row * width, static_cast<size_t>(width)}, columns, out + row * bytes);
    } else {
      encode_nf4(elements + row * width + columns.first, (rows.first + row) * width + columns.first, columns.count,
                 out + row * bytes);
    }
  }
  return encoded;
}

}  // namespace drover::checkpoint
