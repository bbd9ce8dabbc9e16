// The settings of quantisation-aware training.
#pragma once

#include <cstdint>

namespace drover::config {

// What quantisation-aware training rounds to.
enum class QatFormat { none, int4, int8, nvfp4, mxfp4 };

// The keys under `qat`.
struct QatConfig {
  QatFormat weight_dtype = QatFormat::none;
  QatFormat activation_dtype = QatFormat::none;
  int64_t group_size = 32;
  int64_t fake_quant_after_n_steps = 0;

  bool is_on() const { return weight_dtype != QatFormat::none; }
  // The neighbours in a row that share a scale. For int8 it is 0: they all do.
  int64_t group_of(QatFormat format) const {
    return format == QatFormat::int4    ? group_size
           : format == QatFormat::nvfp4 ? 16
           : format == QatFormat::mxfp4 ? 32
                                        : 0;
  }
};

}  // namespace drover::config
