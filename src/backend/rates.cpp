#include "backend/rates.h"

#include <ATen/Parallel.h>
#include <ATen/ops/ones.h>
#include <fmt/format.h>

#include "backend/backend.h"
#include "backend/ops/cpu_operations.h"
#include "base/progress.h"

namespace drover::backend {
namespace {

constexpr double giga = 1e9, tera = 1e12;

Rates cpu_rates(const Machine& machine, double matmul) {
  constexpr double memory_of_a_core = 20 * giga, memory_of_a_host = 200 * giga;
  return {.matmul = matmul,
          .attention = 0.65 * matmul,
          .memory = std::min(memory_of_a_core * static_cast<double>(machine.threads),
                             memory_of_a_host / static_cast<double>(machine.ranks_per_host)),
          .within_host = 3 * giga,
          .between_hosts = 1.25 * giga / static_cast<double>(machine.ranks_per_host),
          .offload = giga,
          .call_seconds = 5e-6,
          .message_seconds = 1e-4};
}

// No GPU has run Drover, so the shares are those that tuned trainers publish.
Rates gpu_rates(const GpuModel& gpu, Precision precision, bool fp8) {
  constexpr double matmul_share = 0.65, attention_share = 0.3, bandwidth_share = 0.75, gain_of_fp8 = 1.3;
  const double peak = precision == Precision::fp32 ? gpu.fp32_tflops : gpu.tflops;
  return {
      .matmul = matmul_share * peak * tera * (fp8 ? gain_of_fp8 : 1),
      .attention = attention_share * peak * tera,
      .memory = bandwidth_share * gpu.memory_gb_per_second * giga,
      .within_host = bandwidth_share * gpu.link_gb_per_second * giga,
      .between_hosts = bandwidth_share * gpu.network_gb_per_second * giga,
      .offload = 20 * giga,
      .call_seconds = 3e-6,
      .message_seconds = 3e-6,
      .assumption = fmt::format(
          "the {}'s matmuls reach {:.0f}% of its {} TFLOP/s, attention {:.0f}%, and memory and links {:.0f}% of theirs",
          gpu.name, 100 * matmul_share, peak, 100 * attention_share, 100 * bandwidth_share)};
}

}  // namespace

Rates nominal_rates(const Machine& machine, const config::DeviceConfig& config) {
  const Precision precision = machine.precision(config);
  if (machine.device != DeviceKind::cpu)
    return gpu_rates(machine.gpu != nullptr ? *machine.gpu : *std::ranges::find(gpu_models, "h100", &GpuModel::name),
                     precision, config.fp8);
  const double of_a_core = (precision == Precision::bf16 && machine.fast_bf16 ? 200 : 100) * giga;
  return cpu_rates(machine, of_a_core * static_cast<double>(machine.threads));
}

Rates measured_cpu_rates(const Machine& machine, const config::DeviceConfig& config) {
  const int threads_before = at::get_num_threads();
  const int64_t threads = std::min<int64_t>(machine.threads, threads_before), tokens = 256 * threads, size = 1024;
  at::set_num_threads(static_cast<int>(threads));
  const auto operations = machine.fuses(config) ? ops::make_cpu_operations() : std::make_unique<ops::Operations>();
  const at::ScalarType type = compute_type_of(machine.precision(config));
  const at::Tensor x = at::ones({tokens, size}, type), weight = at::ones({size, size}, type), out = x.clone();
  std::vector<double> seconds;
  for (const Stopwatch all; seconds.size() < 3 || all.seconds() < 0.1;) {
    const Stopwatch one;
    operations->matmul(x, weight.t(), out, {});
    seconds.push_back(one.seconds());
  }
  at::set_num_threads(threads_before);
  std::ranges::sort(seconds);
  const double rate = 2.0 * 256 * size * size * static_cast<double>(machine.threads) / seconds[seconds.size() / 2];
  Rates rates = cpu_rates(machine, rate);
  rates.assumption =
      fmt::format("a rank's matmuls reach {:.0f} GFLOP/s, as they did on this CPU just now", rate / giga);
  return rates;
}

}  // namespace drover::backend
