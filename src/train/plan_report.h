// A plan in words and as JSON.
#pragma once

#include "train/run_plan.h"

namespace drover::train {

std::string plan_as_text(const RunPlan& plan);
std::string plan_as_json(const RunPlan& plan);

// The choices and the planned memory in a few lines, with warnings.
void log_plan(const RunPlan& plan);

// Empty if it fits, and otherwise the largest items and the settings that would.
std::string refusal_of(const RunPlan& plan);
void require_fit(const RunPlan& plan);  // Throws NoRoomError with that.

// Runs `work`. If a GPU runs out of memory in it, throws RunError with the plan beside what was used.
void explain_gpu_exhaustion(const RunPlan& plan, const std::function<void()>& work);

}  // namespace drover::train
