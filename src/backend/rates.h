// How fast a rank computes and communicates, as far as a plan needs to know.
#pragma once

#include <string>

#include "backend/machine.h"

namespace drover::backend {

// What is sustained, in FLOPs and bytes per second.
struct Rates {
  double matmul = 1;
  double attention = 1;
  double memory = 1;
  double within_host = 1;
  double between_hosts = 1;
  double offload = 1;
  double call_seconds = 0;     // Of each operation, whatever its size.
  double message_seconds = 0;  // The latency between two ranks.
  std::string assumption;      // In words.
};

// These depend only on the machine's description, so every rank and every launch chooses the same layout. A GPU that is
// not listed is taken to be an H100.
Rates nominal_rates(const Machine& machine, const config::DeviceConfig& config);

// For a CPU like this one. It times a matmul, for about a tenth of a second.
Rates measured_cpu_rates(const Machine& machine, const config::DeviceConfig& config);

}  // namespace drover::backend
