// What gradients are multiplied by under fp16, so that small ones do not vanish. It halves when they overflow, and
// doubles after 2,000 updates without that, as PyTorch's GradScaler does.
#pragma once

#include <cstdint>

#include "base/files.h"

namespace drover::train {

class LossScale {
 public:
  static constexpr const char* file_name = "loss_scale.json";

  explicit LossScale(bool is_used) : is_used_(is_used) {}

  double value() const { return is_used_ ? value_ : 1; }
  // Otherwise an overflow is the run's own fault.
  bool can_shrink() const { return value() > 1; }
  int64_t skipped_updates() const { return skipped_; }

  void count_update(bool has_overflowed);

  void write(const fs::path& folder) const;
  void read(const fs::path& folder);  // A checkpoint without the file leaves it as it is.

 private:
  bool is_used_;
  double value_ = 65536;
  int64_t clean_updates_ = 0;  // In a row.
  int64_t skipped_ = 0;
};

}  // namespace drover::train
