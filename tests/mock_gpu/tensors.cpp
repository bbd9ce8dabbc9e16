#include "tensors.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/AllocatorConfig.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/library.h>

#include "gpu_operators.h"
#include "streams.h"

namespace drover::mock {
namespace {

constexpr c10::DispatchKey mode = c10::DispatchKey::TESTING_ONLY_GenericMode;

struct Counts {
  bool has_queued_work = false;
  int64_t bytes = 0;
  int64_t peak_bytes = 0;
} counts;

void log(const std::string& line) {
  static const bool logs = std::getenv("MOCK_LOG") != nullptr;
  if (logs) std::fprintf(stderr, "mock: %s\n", line.c_str());
}

// A storage without memory. It only tells views of one tensor from others, and counts its bytes.
c10::Storage new_storage(int64_t bytes, at::Device device) {
  static const char* const limit = std::getenv("MOCK_MEMORY");
  TORCH_CHECK_WITH(OutOfMemoryError, limit == nullptr || counts.bytes + bytes <= std::stoll(limit),
                   "The mock is out of memory");
  TORCH_CHECK(!lacks("expandable") || !c10::CachingAllocator::AcceleratorAllocatorConfig::use_expandable_segments(),
              "CUDA driver error: operation not supported");
  counts.peak_bytes = std::max(counts.peak_bytes, counts.bytes += bytes);
  const auto release = [](void* size) {
    counts.bytes -= *static_cast<int64_t*>(size);
    delete static_cast<int64_t*>(size);
  };
  return {c10::Storage::use_byte_size_t(), static_cast<size_t>(bytes),
          c10::DataPtr(nullptr, new int64_t(bytes), release, device)};
}

class GpuTensor final : public c10::TensorImpl {
 public:
  GpuTensor(at::Tensor tensor, c10::Storage storage)
      : TensorImpl(std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CUDA), tensor.dtype()),
        inner(std::move(tensor)) {
    refresh();
  }

  void refresh() { set_sizes_and_strides(inner.sizes(), inner.strides(), inner.storage_offset()); }

  at::Tensor inner;
};

GpuTensor& impl_of(const at::Tensor& tensor) { return dynamic_cast<GpuTensor&>(*tensor.unsafeGetTensorImpl()); }

void for_each_tensor(c10::IValue& value, const std::function<at::Tensor(const at::Tensor&)>& change) {
  if (value.isTensor() && value.toTensor().defined()) {
    value = change(value.toTensor());
  } else if (value.isTensorList()) {
    std::vector<at::Tensor> changed = value.toTensorVector();
    std::ranges::transform(changed, changed.begin(), change);
    value = changed;
  }
}

// One call of an operator, with its arguments on the stack.
class Call {
 public:
  Call(const c10::OperatorHandle& op, torch::jit::Stack& stack)
      : op_(op), name_(op.schema().name().substr(6)), stack_(stack) {}

  void run() {
    const std::vector<c10::Argument>& arguments = op_.schema().arguments();
    const size_t first = stack_.size() - arguments.size();
    for (size_t index = 0; index < arguments.size(); ++index) unwrap(arguments[index].name(), stack_[first + index]);
    const bool copies = name_ == "copy_" || name_ == "to";
    TORCH_CHECK(on_gpu_.empty() || copies || !has_host_tensor_, name_, " was given tensors on the GPU and on the CPU");
    const bool stays = target_ ? target_->is_cuda() : !on_gpu_.empty() && !(name_ == "copy_" && first_is_on_host_);
    const bool crosses = copies && (stays ? has_host_tensor_ || on_gpu_.empty() : !on_gpu_.empty());
    const bool reads_item = name_ == "item" && !on_gpu_.empty();
    if (crosses || reads_item) {
      const at::Tensor& source = stack_[first + (name_ == "copy_" ? 1 : 0)].toTensor();
      log(std::string(stays && !reads_item ? "upload " : "download ") + std::to_string(source.nbytes()));
      if (!is_in_background_ && std::exchange(counts.has_queued_work, false)) log("wait");
      counts.has_queued_work = counts.has_queued_work || is_in_background_;
    }

    if (name_ == "copy_" && on_gpu_.size() == 2) {
      in_stream_order([to = hidden(on_gpu_[0]), from = hidden(on_gpu_[1])] { to.copy_(from); });
      stack_.resize(first + 1);
    } else if (name_.starts_with("_foreach_")) {
      in_stream_order([to = stack_[first].toTensorVector(), from = stack_[first + 1].toTensorVector(),
                       adds = name_ == "_foreach_add_"] {
        for (size_t index = 0; index < to.size(); ++index)
          adds ? to[index].add_(from[index]) : to[index].copy_(from[index]);
      });
      stack_.resize(first);
    } else if (on_gpu_.empty() || !run_gpu_operator(op_, stack_)) {
      op_.callBoxed(stack_);
    }
    for (size_t index = first; index < stack_.size(); ++index) {
      for_each_tensor(stack_[index], [&](const at::Tensor& result) {
        const at::Tensor own = crosses && name_ == "to" ? result.clone() : result;
        return stays ? wrap(own) : own;
      });
    }
    const bool writes = std::ranges::any_of(
        arguments, [](const c10::Argument& it) { return it.alias_info() && it.alias_info()->isWrite(); });
    if (stays && !crosses && (writes || has_allocated_) && name_.find("empty") == std::string::npos)
      count_launch("aten::" + name_);
  }

 private:
  void unwrap(const std::string& name, c10::IValue& value) {
    if (name == "pin_memory") value = c10::IValue();
    if (name == "non_blocking") is_in_background_ = value.toBool();
    if (value.isDevice()) {
      target_ = value.toDevice();
      if (target_->is_cuda()) value = at::Device(at::kCPU);
    }
    for_each_tensor(value, [&](const at::Tensor& tensor) {
      if (tensor.is_cuda()) return hidden(on_gpu_.emplace_back(tensor));
      first_is_on_host_ = first_is_on_host_ || on_gpu_.empty();
      has_host_tensor_ = has_host_tensor_ || tensor.dim() > 0 || name == "self";
      return tensor;
    });
  }

  at::Tensor wrap(const at::Tensor& result) {
    for (const at::Tensor& input : on_gpu_) {
      if (!hidden(input).is_same(result)) continue;
      impl_of(input).refresh();
      return input;
    }
    const auto viewed =
        std::ranges::find_if(on_gpu_, [&](const at::Tensor& input) { return hidden(input).is_alias_of(result); });
    has_allocated_ = has_allocated_ || viewed == on_gpu_.end();
    const at::Device device = c10::impl::VirtualGuardImpl(at::kCUDA).getDevice();
    TORCH_CHECK(!target_ || !target_->has_index() || target_ == device, name_, " was asked for another rank's GPU");
    return at::detail::make_tensor<GpuTensor>(
        result, viewed != on_gpu_.end() ? viewed->storage()
                                        : new_storage(static_cast<int64_t>(result.storage().nbytes()), device));
  }

  const c10::OperatorHandle& op_;
  std::string name_;
  torch::jit::Stack& stack_;
  std::vector<at::Tensor> on_gpu_;
  std::optional<at::Device> target_;
  bool has_host_tensor_ = false;
  bool first_is_on_host_ = false;
  bool is_in_background_ = false;
  bool has_allocated_ = false;
};

void intercept(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard guard(mode);
  Call(op, *stack).run();
}

}  // namespace

void intercept_operators() {
  static torch::Library library(torch::Library::IMPL, "_", mode, __FILE__, __LINE__);
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&intercept>());
  c10::impl::tls_set_dispatch_key_included(mode, true);
}

const at::Tensor& hidden(const at::Tensor& tensor) { return impl_of(tensor).inner; }

void count_launch(const std::string& name) {
  counts.has_queued_work = true;
  log("launch " + name);
}

void take_workspace(int64_t bytes) { new_storage(bytes, at::kCUDA); }

bool lacks(std::string_view feature) {
  const char* const lacking = std::getenv("MOCK_LACKS");
  return lacking != nullptr && std::string_view(lacking).find(feature) != std::string_view::npos;
}

int64_t peak_bytes() { return counts.peak_bytes; }

}  // namespace drover::mock
