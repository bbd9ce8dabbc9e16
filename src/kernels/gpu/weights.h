// The kernels that write weights: from their codes, and by AdamW.
#pragma once

#include <cfloat>

#include "kernels/gpu/team.h"
#include "kernels/quantised.h"

namespace drover::kernels::gpu {

// A task is a row.
struct Dequantise {
  Quantisation kind = Quantisation::nf4;
  const uint8_t* rows = nullptr;  // Aligned for words.
  Matrix out;
  // A GPU cannot read the host's.
  std::array<float, 16> values = nf4_values;
  std::array<float, 256> scale_values = nf4_scale_values;

  static constexpr int team_size = 256;
  int64_t tasks() const { return out.rows; }

  template <class Team>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t row) const {
    const uint8_t* const bytes = rows + row * quantised_row_bytes(kind, out.columns);
    const auto* const floats = reinterpret_cast<const float*>(bytes);
    if (kind == Quantisation::int8) {
      return share_out(team, out.columns, [&](int64_t column) {
        set(out, row, column, floats[0] * static_cast<int8_t>(bytes[4 + column]));
      });
    }
    const Nf4Row layout(out.columns);
    const int64_t phase = *reinterpret_cast<const int32_t*>(bytes);
    share_out(team, out.columns, [&](int64_t column) {
      const uint8_t scale_code = bytes[layout.block_codes + (phase % nf4_block + column) / nf4_block];
      const float scale =
          scale_values[scale_code] * floats[Nf4Row::group_scales / 4 + (phase + column) / nf4_group] + floats[1];
      const uint8_t pair = bytes[layout.codes + column / 2];
      set(out, row, column, values[column % 2 == 0 ? pair / 16 : pair % 16] * scale);
    });
  }
};

// What both forms of AdamW have. All are contiguous, and the copy, which may have no data, is one row.
struct TrainedWeights {
  AdamWStep step;
  float* master = nullptr;
  float* gradient = nullptr;
  Matrix copy;

  DROVER_ANYWHERE void update(int64_t index, float& first, float& second) const {
    const float clipped = gradient[index] * step.gradient_scale;
    first = step.beta1 * first + step.one_minus_beta1 * clipped;
    second = step.beta2 * second + step.one_minus_beta2 * clipped * clipped;
    const float direction = first / (sqrtf(second) / sqrtf(step.bias_correction2) + step.epsilon);
    master[index] = master[index] * (1 - step.learning_rate * step.weight_decay) -
                    step.learning_rate / step.bias_correction1 * direction;
    gradient[index] = 0;
    if (copy.data != nullptr) set(copy, 0, index, master[index]);
  }
};

struct AdamW {
  TrainedWeights weights;
  int64_t count = 0;
  float* first = nullptr;
  float* second = nullptr;

  static constexpr int team_size = 256;
  static constexpr int64_t run = 1024;  // The elements of a task.
  int64_t tasks() const { return (count + run - 1) / run; }

  template <class Team>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t task) const {
    share_out(team, run, [&](int64_t offset) {
      if (const int64_t index = task * run + offset; index < count) weights.update(index, first[index], second[index]);
    });
  }
};

// A task is a block of moments.
struct AdamW8Bit {
  TrainedWeights weights;
  int64_t rows = 0;
  int64_t columns = 0;
  ByteMoment first, second;

  static constexpr int team_size = moment_block;
  constexpr int64_t blocks_in_a_row() const { return (columns + moment_block - 1) / moment_block; }
  int64_t tasks() const { return rows * blocks_in_a_row(); }

  template <class Team>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t block) const {
    const int64_t column = block % blocks_in_a_row() * moment_block;
    const int64_t start = block / blocks_in_a_row() * columns + column;
    const int64_t count = columns - column < moment_block ? columns - column : int64_t{moment_block};
    float firsts[moment_block], seconds[moment_block];  // Each thread fills in its own share.
    float first_scale = 0, second_scale = 0;
    share_out(team, count, [&](int64_t index) {
      const float root = (first.codes[start + index] - 127.0F) / 127,
                  fourth_root = second.codes[start + index] / 255.0F;
      firsts[index] = root * fabsf(root) * first.scales[block];
      seconds[index] = (fourth_root * fourth_root) * (fourth_root * fourth_root) * second.scales[block];
      weights.update(start + index, firsts[index], seconds[index]);
      first_scale = fmaxf(first_scale, fabsf(firsts[index]));
      second_scale = fmaxf(second_scale, seconds[index]);
    });
    first_scale = team.max(first_scale);
    second_scale = team.max(second_scale);
    share_out(team, count, [&](int64_t index) {
      const float root = sqrtf(fabsf(firsts[index]) / fmaxf(first_scale, FLT_MIN));
      const float fourth_root = sqrtf(sqrtf(seconds[index] / fmaxf(second_scale, FLT_MIN)));
      first.codes[start + index] = static_cast<uint8_t>(127 + rintf(127 * copysignf(root, firsts[index])));
      second.codes[start + index] = static_cast<uint8_t>(fmaxf(rintf(255 * fourth_root), seconds[index] > 0 ? 1 : 0));
    });
    if (team.rank() != 0) return;
    first.scales[block] = first_scale;
    second.scales[block] = second_scale;
  }
};

}  // namespace drover::kernels::gpu
