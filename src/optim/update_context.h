// What an optimizer works on. All of it must outlive the optimizer.
#pragma once

#include "config/config.h"
#include "ops/operations.h"
#include "store/store.h"

namespace drover {

struct UpdateContext {
  const Config& config;
  const ModelDescription& model;  // These two are the whole model's.
  const ParameterTable& table;
  const ModelShare& share;
  const Group& world;
  const ops::Operations& operations;
  Store& store;
};

}  // namespace drover
