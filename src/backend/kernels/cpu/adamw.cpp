// The AdamW update, in one pass over memory.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/adamw.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace drover::kernels::cpu::HWY_NAMESPACE {
namespace {

void update(const AdamWStep step, int64_t begin, int64_t end, float* weight, float* gradient, float* first_moment,
            float* second_moment, void* working_copy) {
  const Floats decay = splat(1 - static_cast<double>(step.learning_rate) * step.weight_decay);
  const Floats step_size = splat(step.learning_rate / step.bias_correction1);
  const Floats correction = splat(1 / std::sqrt(static_cast<double>(step.bias_correction2)));
  auto* const copy = static_cast<hwy::bfloat16_t*>(working_copy);
  for_each_vector(end - begin, [&](int64_t offset, int64_t count) DROVER_INLINE {
    const int64_t at = begin + offset;
    const Floats grad = hn::Mul(load(gradient + at, count), splat(step.gradient_scale));
    const Floats first =
        hn::MulAdd(grad, splat(step.one_minus_beta1), hn::Mul(load(first_moment + at, count), splat(step.beta1)));
    const Floats second = hn::MulAdd(hn::Mul(grad, splat(step.one_minus_beta2)), grad,
                                     hn::Mul(load(second_moment + at, count), splat(step.beta2)));
    const Floats direction = hn::Div(first, hn::MulAdd(hn::Sqrt(second), correction, splat(step.epsilon)));
    const Floats updated = hn::NegMulAdd(step_size, direction, hn::Mul(load(weight + at, count), decay));
    store(zeros(), gradient + at, count);
    store(first, first_moment + at, count);
    store(second, second_moment + at, count);
    store(updated, weight + at, count);
    if (copy) store(updated, copy + at, count);
  });
}

using ByteTag = hn::Rebind<uint8_t, FloatTag>;
using WholeTag = hn::RebindToSigned<FloatTag>;

template <bool is_first>
HWY_INLINE void decode(const uint8_t* codes, float scale, int64_t size, float* moments) {
  for_each_vector(size, [&](int64_t at, int64_t count) DROVER_INLINE {
    const Floats code = hn::ConvertTo(FloatTag(), hn::PromoteTo(WholeTag(), hn::LoadN(ByteTag(), codes + at, count)));
    const Floats root =
        is_first ? hn::Mul(hn::Sub(code, splat(127)), splat(1.0F / 127)) : hn::Mul(code, splat(1.0F / 255));
    const Floats square = hn::Mul(root, hn::Abs(root));
    store(hn::Mul(is_first ? square : hn::Mul(square, square), splat(scale)), moments + at, count);
  });
}

// Returns the scale.
template <bool is_first>
HWY_INLINE float encode(const float* moments, int64_t size, uint8_t* codes) {
  Floats largest = zeros();
  for_each_vector(size, [&](int64_t at, int64_t count)
                            DROVER_INLINE { largest = hn::Max(largest, hn::Abs(load(moments + at, count))); });
  const float scale = hn::ReduceMax(FloatTag(), largest);
  for_each_vector(size, [&](int64_t at, int64_t count) DROVER_INLINE {
    const Floats moment = load(moments + at, count);
    const Floats root = hn::Sqrt(hn::Div(hn::Abs(moment), splat(std::max(scale, std::numeric_limits<float>::min()))));
    const Floats code =
        is_first ? hn::Add(hn::Round(hn::Mul(hn::CopySignToAbs(root, moment), splat(127))), splat(127))
                 : hn::Max(hn::Mul(hn::Sqrt(root), splat(255)), hn::IfThenElseZero(hn::Gt(moment, zeros()), splat(1)));
    hn::StoreN(hn::DemoteTo(ByteTag(), hn::NearestInt(code)), ByteTag(), codes + at, count);
  });
  return scale;
}

// `moments` has room for two rows.
void update_row(const AdamWStep& step, int64_t row, int64_t columns, float* weight, float* gradient,
                const ByteMoment& first, const ByteMoment& second, void* working_copy, float* moments) {
  const int64_t start = row * columns;
  const auto for_each_block = [&](const auto& visit) DROVER_INLINE {
    for (int64_t at = 0, block = row * divide_up(columns, moment_block); at < columns; at += moment_block, ++block)
      visit(at, std::min(moment_block, columns - at), block);
  };
  for_each_block([&](int64_t at, int64_t size, int64_t block) DROVER_INLINE {
    decode<true>(first.codes + start + at, first.scales[block], size, moments + at);
    decode<false>(second.codes + start + at, second.scales[block], size, moments + columns + at);
  });
  update(step, 0, columns, weight + start, gradient + start, moments, moments + columns,
         working_copy ? static_cast<hwy::bfloat16_t*>(working_copy) + start : nullptr);
  for_each_block([&](int64_t at, int64_t size, int64_t block) DROVER_INLINE {
    first.scales[block] = encode<true>(moments + at, size, first.codes + start + at);
    second.scales[block] = encode<false>(moments + columns + at, size, second.codes + start + at);
  });
}

}  // namespace
}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace drover::kernels::cpu {

HWY_EXPORT(update);
HWY_EXPORT(update_row);

void adamw(const AdamWStep& step, int64_t count, float* weight, float* gradient, float* first_moment,
           float* second_moment, void* working_copy) {
  const int64_t lines = divide_up(count, line_floats);
  for_each_part(threads_for(lines, 4 * line_floats), lines, [&](int, int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(update)(step, begin * line_floats, std::min(end * line_floats, count), weight, gradient,
                                 first_moment, second_moment, working_copy);
  });
}

void adamw_8bit(const AdamWStep& step, int64_t rows, int64_t columns, float* weight, float* gradient,
                const ByteMoment& first, const ByteMoment& second, void* working_copy) {
  const int parts = threads_for(rows, 4 * columns);
  const int64_t part_floats = round_up(2 * columns, line_floats);
  float* const memory = scratch(parts * part_floats);
  for_each_part(parts, rows, [&](int part, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      HWY_DYNAMIC_DISPATCH(update_row)(step, row, columns, weight, gradient, first, second, working_copy,
                                       memory + part * part_floats);
    }
  });
}

}  // namespace drover::kernels::cpu
#endif
