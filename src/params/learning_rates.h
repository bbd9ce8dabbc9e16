// Parameter groups with learning rates of their own: `embedding_lr` and LoRA+. They follow the run's schedule.
#pragma once

#include "config/config.h"
#include "params/parameter_table.h"

namespace drover::params {

// Sets the parameters' rate factors, once it is settled which are trained.
void assign_learning_rates(const config::Config& config, ParameterTable& table);

// Whether it is the token embedding or the head, or part of an adapter on one of them.
bool is_in_embedding_group(const ParameterTable& table, const Parameter& parameter);

}  // namespace drover::params
