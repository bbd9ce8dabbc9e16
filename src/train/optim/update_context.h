// What an optimizer works on. All of it must outlive the optimizer.
#pragma once

#include "backend/ops/operations.h"
#include "config/config.h"
#include "params/store.h"

namespace drover::train {

struct UpdateContext {
  const config::Config& config;
  const params::ParameterTable& table;  // The whole model's.
  const params::LocalShard& shard;
  const comm::Group& world;
  const ops::Operations& operations;
  params::Store& store;
};

}  // namespace drover::train
