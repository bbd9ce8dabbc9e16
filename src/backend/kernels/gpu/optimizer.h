// The gradient's norm and AdamW. One launch takes a buffer of any size.
#pragma once

#include "backend/kernels/gpu/team.h"
#include "backend/kernels/quantised.h"

namespace drover::kernels::gpu {

// total += share x the sum of squares of `x`, which is one row. A task is a run of it.
struct SumOfSquares {
  Matrix x;
  double share = 1;
  double* total = nullptr;

  static constexpr const char* name = "SumOfSquares";
  static constexpr int team_size = 256, run = 16384;
  template <class C>
  using Usual = Types<float>;
  std::array<Matrix, 1> matrices() const { return {x}; }
  bool fits_packs() const { return x.columns % pack_size == 0; }
  int64_t tasks() const { return runs_in(x.columns, run); }

  template <class Team, class View>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t task, const View& from) const {
    constexpr int step = View::step;
    const float sum = sum_over<step>(team, run_length(x.columns, task * run, run), [&](int offset) {
      const Pack<step> values = from.get(0, task * run + offset);
      return pack_of<step>([&](int lane) { return values[lane] * values[lane]; });
    });
    if (team.rank() == 0) team.add(total, share * sum);
  }
};

// What both AdamW kernels have. All are contiguous, and the copy, which may have no data, is one row.
struct TrainedWeights {
  AdamWStep step;
  float* master = nullptr;
  float* gradient = nullptr;
  Matrix copy;

  bool fits_packs() const { return is_aligned(master) && is_aligned(gradient); }

  template <class View>
  DROVER_ANYWHERE void update(int64_t index, Pack<View::step>& first, Pack<View::step>& second, const View& to) const {
    constexpr int lanes = View::step;
    const Pack<lanes> given = load<lanes>(gradient + index);
    Pack<lanes> weights = load<lanes>(master + index);
    for_each_lane<lanes>([&](int lane) {
      const float clipped = given[lane] * step.gradient_scale;
      first[lane] = step.beta1 * first[lane] + step.one_minus_beta1 * clipped;
      second[lane] = step.beta2 * second[lane] + step.one_minus_beta2 * clipped * clipped;
      const float direction = first[lane] / (sqrtf(second[lane]) / sqrtf(step.bias_correction2) + step.epsilon);
      weights[lane] = weights[lane] * (1 - step.learning_rate * step.weight_decay) -
                      step.learning_rate / step.bias_correction1 * direction;
    });
    store(master + index, weights);
    store(gradient + index, Pack<lanes>{});
    if (to.exists()) to.set(0, index, weights);
  }
};

// A task is a run of elements.
struct AdamW {
  TrainedWeights weights;
  int64_t count = 0;
  float* first = nullptr;
  float* second = nullptr;

  static constexpr const char* name = "AdamW";
  static constexpr int team_size = 256, run = team_size * pack_size;
  template <class C>
  using Usual = Types<C>;
  std::array<Matrix, 1> matrices() const { return {weights.copy}; }
  bool fits_packs() const {
    return count % pack_size == 0 && weights.fits_packs() && is_aligned(first) && is_aligned(second);
  }
  int64_t tasks() const { return runs_in(count, run); }

  template <class Team, class View>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t task, const View& copy) const {
    constexpr int step = View::step;
    share_out<step>(team, run_length(count, task * run, run), [&](int offset) {
      const int64_t index = task * run + offset;
      Pack<step> firsts = load<step>(first + index), seconds = load<step>(second + index);
      weights.update(index, firsts, seconds, copy);
      store(first + index, firsts);
      store(second + index, seconds);
    });
  }
};

// A task is a block of moments, which one thread keeps in its registers.
struct AdamW8Bit {
  TrainedWeights weights;
  int64_t rows = 0;
  int64_t columns = 0;
  ByteMoment first, second;

  static constexpr const char* name = "AdamW8Bit";
  static constexpr int team_size = 1, block_size = moment_block;
  template <class C>
  using Usual = Types<C>;
  std::array<Matrix, 1> matrices() const { return {weights.copy}; }
  bool fits_packs() const {
    return columns % block_size == 0 && weights.fits_packs() && is_aligned(first.codes) && is_aligned(second.codes);
  }
  int64_t tasks() const { return rows * runs_in(columns, block_size); }

  using Codes = std::array<Words, block_size / 16>;

  template <class Team, class View>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t block, const View& copy) const {
    constexpr int step = View::step;
    if (team.rank() != 0) return;
    const int64_t in_row = runs_in(columns, block_size), column = block % in_row * block_size;
    const int64_t start = block / in_row * columns + column;
    const int count = step > 1 ? block_size : run_length(columns, column, block_size);
    Pack<block_size> firsts = read<step>(first.codes + start, count), seconds = read<step>(second.codes + start, count);
    float first_scale = 0, second_scale = 0;
    for_each_lane<block_size / step>([&](int pack) {
      if (pack * step >= count) return;
      Pack<step> some_firsts, some_seconds;
      for_each_lane<step>([&](int lane) {
        const float root = (firsts[pack * step + lane] - 127) / 127, fourth_root = seconds[pack * step + lane] / 255;
        some_firsts[lane] = root * fabsf(root) * first.scales[block];
        some_seconds[lane] = (fourth_root * fourth_root) * (fourth_root * fourth_root) * second.scales[block];
      });
      weights.update(start + int64_t{pack} * step, some_firsts, some_seconds, copy);
      for_each_lane<step>([&](int lane) {
        first_scale = fmaxf(first_scale, fabsf(firsts[pack * step + lane] = some_firsts[lane]));
        second_scale = fmaxf(second_scale, seconds[pack * step + lane] = some_seconds[lane]);
      });
    });
    write<step>(first.codes + start, count, [&](int index) {
      return 127 + rintf(127 * copysignf(sqrtf(fabsf(firsts[index]) / fmaxf(first_scale, FLT_MIN)), firsts[index]));
    });
    write<step>(second.codes + start, count, [&](int index) {
      return fmaxf(rintf(255 * sqrtf(sqrtf(seconds[index] / fmaxf(second_scale, FLT_MIN)))),
                   seconds[index] > 0 ? 1 : 0);
    });
    first.scales[block] = first_scale;
    second.scales[block] = second_scale;
  }

  template <int step>
  DROVER_ANYWHERE static Pack<block_size> read(const uint8_t* codes, int count) {
    if constexpr (step == 1) {
      return pack_of<block_size>([&](int index) { return index < count ? codes[index] : 0; });
    } else {
      const Codes loaded = {load_words(codes), load_words(codes + 16)};
      return pack_of<block_size>([&](int index) { return loaded[index / 16].byte(index % 16); });
    }
  }

  template <int step, class Code>
  DROVER_ANYWHERE static void write(uint8_t* codes, int count, const Code& code) {
    if constexpr (step == 1) {
      for (int index = 0; index < count; ++index) codes[index] = static_cast<uint8_t>(code(index));
    } else {
      Codes packed{};
      for_each_lane<block_size>([&](int index) {
        packed[index / 16].words[index / 4 % 4] |= static_cast<uint32_t>(code(index)) << index % 4 * 8;
      });
      store_words(codes, packed[0]);
      store_words(codes + 16, packed[1]);
    }
  }
};

}  // namespace drover::kernels::gpu
