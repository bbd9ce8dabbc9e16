#include "base/trace.h"

namespace drover {
namespace {

thread_local Trace* active = nullptr;

}  // namespace

Trace::Trace(std::function<void()> settle, std::function<int64_t()> take_peak)
    : settle_(std::move(settle)), take_peak_(std::move(take_peak)) {
  settle_();
  clock_ = {};
  active = this;
}

Trace::~Trace() { active = nullptr; }

TraceSpan::TraceSpan(SpanKind kind, const char* name, int64_t unit) {
  if (active == nullptr) return;
  active->settle_();
  if (kind == SpanKind::phase) active->take_peak_();
  active->open_.push_back(active->events_.size());
  active->events_.push_back({kind, name, unit, active->seconds()});
}

TraceSpan::~TraceSpan() {
  if (active == nullptr) return;
  Trace::Event& event = active->events_[active->open_.back()];
  active->open_.pop_back();
  try {
    active->settle_();
    if (event.kind == SpanKind::phase) event.peak_bytes = active->take_peak_();
  } catch (const std::exception&) {
    return;  // A device that has failed says so again at its next use.
  }
  event.seconds = active->seconds() - event.start;
  event.own_seconds += event.seconds;
  if (!active->open_.empty()) active->events_[active->open_.back()].own_seconds -= event.seconds;
}

void trace_kernel(const char* name) {
  if (active != nullptr && !active->open_.empty()) active->events_[active->open_.back()].kernel = name;
}

}  // namespace drover
