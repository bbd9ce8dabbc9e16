// Small lists on their way between the host and a device.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <vector>

namespace drover::ops {

template <typename Value>
at::Tensor upload(const std::vector<Value>& values, at::Device device) {
  if (device.is_meta())
    return at::empty({std::ssize(values)}, at::TensorOptions(c10::CppTypeToScalarType<Value>::value).device(device));
  // Pinned memory lets the copy go on in the background, and LibTorch keeps it until that has ended.
  const at::Tensor host = at::empty(
      {std::ssize(values)}, at::TensorOptions(c10::CppTypeToScalarType<Value>::value).pinned_memory(!device.is_cpu()));
  std::ranges::copy(values, host.data_ptr<Value>());
  return host.to(device, /*non_blocking=*/true);
}

// Waits for the device.
template <typename Value>
std::vector<Value> download(const at::Tensor& tensor) {
  const at::Tensor host = tensor.to(at::kCPU, c10::CppTypeToScalarType<Value>::value).contiguous();
  return {host.data_ptr<Value>(), host.data_ptr<Value>() + host.numel()};
}

}  // namespace drover::ops
