// The AdamW update, in one pass over memory.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/adamw.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd_inl.h"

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

}  // namespace
}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace drover::kernels::cpu {

HWY_EXPORT(update);

void adamw(const AdamWStep& step, int64_t count, float* weight, float* gradient, float* first_moment,
           float* second_moment, void* working_copy) {
  const int64_t lines = divide_up(count, line_floats);
  for_each_part(threads_for(lines, 4 * line_floats), lines, [&](int, int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(update)(step, begin * line_floats, std::min(end * line_floats, count), weight, gradient,
                                 first_moment, second_moment, working_copy);
  });
}

}  // namespace drover::kernels::cpu
#endif
