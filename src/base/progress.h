// Progress of a long job on standard error: a bar on a terminal, plain lines elsewhere.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace drover {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

class Progress {
 public:
  // Off a terminal, lines are at least `line_interval` seconds apart. `already_done` does not count towards the speed.
  Progress(std::string label, int64_t total, double line_interval, int64_t already_done = 0);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Shows `detail` and the time left.
  void update(int64_t done, std::string_view detail);

 private:
  std::string label_;
  int64_t total_;
  double line_interval_;
  int64_t already_done_;
  Stopwatch clock_;
  double last_shown_ = 0;
  bool bar_is_open_ = false;
};

}  // namespace drover
