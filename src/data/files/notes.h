// Notes on files that are opened several times.
#pragma once

#include <mutex>
#include <set>
#include <string>

#include "base/log.h"

namespace drover::data {

inline void log_note_once(const std::string& message) {
  static std::mutex mutex;
  static std::set<std::string> logged;
  if (const std::scoped_lock lock(mutex); logged.insert(message).second) log_note(message);
}

}  // namespace drover::data
