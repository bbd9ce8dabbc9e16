#include "backend/device/gpu.h"

namespace drover::backend {

const GpuRuntime* gpu_runtime() { return nullptr; }

}  // namespace drover::backend
