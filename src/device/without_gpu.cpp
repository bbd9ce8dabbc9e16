#include "device/gpu.h"

namespace drover {

const GpuRuntime* gpu_runtime() { return nullptr; }

}  // namespace drover
