// Streams, events and communicators. Arithmetic is done at once. A collective is done by its stream's thread, after all
// that the stream had before, so an order of calls that would hang GPUs hangs these too.
#pragma once

#include <functional>

#include "backend/device/gpu.h"

namespace drover::mock {

void register_streams(int gpus);

// Does `work` now, or if the current stream is a busy side stream, in its turn.
void in_stream_order(const std::function<void()>& work);

// Members meet in a folder, whose name is the id.
std::string new_meeting_place();
std::unique_ptr<backend::Communicator> meet(const std::string& place, int rank, int size);

}  // namespace drover::mock
