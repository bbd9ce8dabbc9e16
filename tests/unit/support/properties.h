// Runs RapidCheck on a fixed seed, so that a failure in CI repeats anywhere. RC_PARAMS sets another.
#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cstdlib>

namespace drover::testing {

void expect_property(auto property) {
  ::setenv("RC_PARAMS", "seed=1 max_success=300", /*replace=*/0);
  EXPECT_TRUE(rc::check(property));
}

}  // namespace drover::testing
