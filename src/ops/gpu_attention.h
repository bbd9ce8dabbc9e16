// Chooses among ATen's forms of attention: flash, then memory-efficient, and last the plain one, which works in bands.
#pragma once

#include <map>
#include <tuple>

#include "ops/operations.h"

namespace drover::ops {

class AttentionForms {
 public:
  struct Form {
    const Operations* operations = nullptr;
    const char* kernel = nullptr;  // Its name in a profile.
  };

  // Which of them a build and a GPU have cannot be asked. So the first call for a kind of problem tries each on a small
  // one, takes the first that agrees with the plain form, and notes its name and why those before it would not do.
  const Operations& best_for(const Attention& attention);

 private:
  // The type, the head size, whether it has a window, and whether it needs what only the plain form has.
  std::map<std::tuple<at::ScalarType, int64_t, bool, bool>, Form> chosen_;
};

}  // namespace drover::ops
