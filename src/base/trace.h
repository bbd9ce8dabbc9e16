// Records where one thread's time and memory go. Without a Trace, a span costs a test of one pointer.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/progress.h"

namespace drover {

// Phases do not nest, and hold the other two.
enum class SpanKind { phase, operation, wait };

// While it lives, it records the spans of the thread that made it.
class Trace {
 public:
  struct Event {
    SpanKind kind;
    const char* name;
    int64_t unit;  // Of the model, or -1.
    double start = 0;
    double seconds = 0;
    double own_seconds = 0;        // Without the spans inside it.
    int64_t peak_bytes = 0;        // Of a phase.
    const char* kernel = nullptr;  // Of an operation: the implementation that ran it.
  };

  // `settle` returns once the device has done all that it was given. `take_peak` gives the most bytes of tensors since
  // it was last called.
  Trace(std::function<void()> settle, std::function<int64_t()> take_peak);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  const std::vector<Event>& events() const { return events_; }
  double seconds() const { return clock_.seconds(); }

 private:
  friend class TraceSpan;
  friend void trace_kernel(const char* name);

  std::function<void()> settle_;
  std::function<int64_t()> take_peak_;
  Stopwatch clock_;
  std::vector<Event> events_;
  std::vector<size_t> open_;
};

class TraceSpan {
 public:
  TraceSpan(SpanKind kind, const char* name, int64_t unit = -1);  // `name` is a literal.
  TraceSpan(const TraceSpan&) = delete;
  TraceSpan& operator=(const TraceSpan&) = delete;
  ~TraceSpan();
};

// Names the kernel of the innermost open span. `name` is a literal, and the last one given counts.
void trace_kernel(const char* name);

}  // namespace drover
