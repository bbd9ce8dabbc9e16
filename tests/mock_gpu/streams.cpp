#include "streams.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <fmt/format.h>

#include <fstream>
#include <future>
#include <map>
#include <thread>

#include "base/files.h"
#include "tensors.h"

namespace drover::mock {
namespace {

using Backlog = std::vector<std::shared_future<void>>;

void finish(Backlog& backlog) {
  for (const std::shared_future<void>& work : std::exchange(backlog, {})) work.get();
}

class Streams final : public c10::impl::DeviceGuardImplInterface {
 public:
  at::DeviceType type() const override { return at::kCUDA; }
  c10::DeviceIndex deviceCount() const noexcept override { return static_cast<c10::DeviceIndex>(gpus); }
  at::Device getDevice() const override { return thread_device; }
  void setDevice(at::Device device) const override { thread_device = device; }
  void uncheckedSetDevice(at::Device device) const noexcept override { thread_device = device; }
  at::Device exchangeDevice(at::Device device) const override { return std::exchange(thread_device, device); }

  c10::Stream getStream(at::Device device) const override { return c10::Stream(c10::Stream::UNSAFE, device, current_); }
  c10::Stream getStreamFromGlobalPool(at::Device device, bool /*is_urgent*/) const override {
    return c10::Stream(c10::Stream::UNSAFE, device, ++last_);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    return c10::Stream(c10::Stream::UNSAFE, stream.device(), std::exchange(current_, stream.id()));
  }

  void synchronizeStream(const c10::Stream& stream) const override { finish(backlogs_[stream.id()]); }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*device*/,
              c10::EventFlag /*flag*/) const override {
    *event = new Backlog(backlogs_[stream.id()]);
  }
  void destroyEvent(void* event, c10::DeviceIndex /*device*/) const noexcept override {
    delete static_cast<Backlog*>(event);
  }
  bool queryEvent(void* event) const override {
    return std::ranges::all_of(*static_cast<Backlog*>(event), [](const std::shared_future<void>& work) {
      return work.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
  }
  void block(void* event, const c10::Stream& stream) const override {
    Backlog& backlog = backlogs_[stream.id()];
    std::ranges::copy(*static_cast<Backlog*>(event), std::back_inserter(backlog));
    if (stream.id() == 0) finish(backlog);
  }

  void queue(std::function<void()> work) const {
    TORCH_CHECK(current_ != 0, "a collective was queued on the stream of the arithmetic");
    Backlog& backlog = backlogs_[current_];
    std::packaged_task<void()> task([earlier = backlog, job = std::move(work)]() mutable {
      finish(earlier);
      job();
    });
    backlog = {task.get_future().share()};
    std::thread(std::move(task)).detach();
    if (std::getenv("MOCK_SERIAL") != nullptr) backlog.front().wait();
  }
  bool is_busy() const { return current_ != 0 && !backlogs_[current_].empty(); }

  int gpus = 0;

 private:
  static inline thread_local at::Device thread_device{at::kCUDA, 0};
  mutable c10::StreamId current_ = 0;
  mutable c10::StreamId last_ = 0;
  mutable std::map<c10::StreamId, Backlog> backlogs_;
};

Streams& streams() {
  static auto* const only = new Streams;
  return *only;
}

// A message is a file, which its receiver removes. A send lasts until then, as NCCL's do.
class FileCommunicator final : public backend::Communicator {
 public:
  FileCommunicator(fs::path place, int rank, int size) : place_(std::move(place)), rank_(rank), size_(size) {}

  void start(const std::vector<backend::Collective>& calls) override {
    std::vector<Message> sends, receives;
    for (const backend::Collective& call : calls) {
      using enum backend::Collective::Kind;
      const std::span all(static_cast<char*>(hidden(call.tensor).data_ptr()), call.tensor.nbytes());
      const auto part = [&](int64_t member) { return all.subspan(all.size() / size_ * member, all.size() / size_); };
      const bool adds = call.kind == reduce || call.kind == all_reduce || call.kind == reduce_scatter;
      const bool is_bf16 = call.tensor.scalar_type() == at::kBFloat16;
      TORCH_CHECK(!adds || is_bf16 || call.tensor.scalar_type() == at::kFloat);
      for (int peer = 0; peer < size_; ++peer) {
        const bool is_named = peer == call.peer, is_root = rank_ == call.peer;
        const bool gives = call.kind == send || call.kind == reduce ? is_named
                           : call.kind == broadcast                 ? is_root
                                                                    : call.kind != receive;
        const bool takes = call.kind == receive || call.kind == broadcast ? is_named
                           : call.kind == reduce                          ? is_root
                                                                          : call.kind != send;
        // Each sums in the order of the ranks, its own part too, so that all get the same bits.
        if (peer == rank_ && !adds && call.kind != send && call.kind != receive) continue;
        if (gives)
          sends.push_back({next_file(rank_, peer, 's'), call.kind == all_gather       ? part(rank_)
                                                        : call.kind == reduce_scatter ? part(peer)
                                                                                      : all});
        if (takes)
          receives.push_back({next_file(peer, rank_, 'r'),
                              call.kind == all_gather       ? part(peer)
                              : call.kind == reduce_scatter ? part(rank_)
                                                            : all,
                              adds && peer > 0, is_bf16});
      }
    }
    size_t bytes = 0;
    for (const backend::Collective& call : calls) bytes += call.tensor.nbytes();
    count_launch(fmt::format("NCCL: {} calls, {} bytes", calls.size(), bytes));
    static int64_t started = 0;
    const char* const stalls_at = std::getenv("MOCK_STALLS_AT");
    const bool stalls = stalls_at != nullptr && ++started == std::stoll(stalls_at);
    streams().queue([sends, receives, stalls] {
      stalls ? std::this_thread::sleep_for(std::chrono::hours(1)) : carry(sends, receives);
    });
  }

  std::string failure() const override { return ""; }
  void abort() noexcept override { std::ofstream(place_ / fmt::format("aborted-{}", rank_)).flush(); }

 private:
  struct Message {
    fs::path file;
    std::span<char> memory;
    bool adds = false;
    bool is_bf16 = false;
  };

  template <class Value>
  static void add_to(std::span<char> memory, const std::vector<char>& message) {
    const std::span sums(reinterpret_cast<Value*>(memory.data()), memory.size() / sizeof(Value));
    std::transform(sums.begin(), sums.end(), reinterpret_cast<const Value*>(message.data()), sums.begin(), std::plus());
  }

  fs::path next_file(int from, int to, char side) {
    return place_ / fmt::format("{}-{}-{}", from, to, counts_[{from, to, side}]++);
  }

  static void carry(const std::vector<Message>& sends, const std::vector<Message>& receives) {
    const auto await = [](const fs::path& file, bool there) {
      while (fs::exists(file) != there) std::this_thread::sleep_for(std::chrono::microseconds(200));
    };
    for (const Message& message : sends) {
      std::ofstream(message.file.string() + ".part").write(message.memory.data(), std::ssize(message.memory));
      fs::rename(message.file.string() + ".part", message.file);
    }
    for (const auto& [file, memory, adds, is_bf16] : receives) {
      await(file, true);
      TORCH_CHECK(fs::file_size(file) == memory.size(), "the two sides of ", file, " differ in size");
      std::vector<char> message(memory.size());
      std::ifstream(file).read(message.data(), std::ssize(message));
      fs::remove(file);
      if (adds) {
        (is_bf16 ? add_to<c10::BFloat16> : add_to<float>)(memory, message);
      } else {
        std::ranges::copy(message, memory.begin());
      }
    }
    for (const Message& message : sends) await(message.file, false);
  }

  fs::path place_;
  int rank_, size_;
  std::map<std::tuple<int, int, char>, int64_t> counts_;
};

}  // namespace

void register_streams(int gpus) {
  streams().gpus = gpus;
  c10::impl::DeviceGuardImplRegistrar(at::kCUDA, &streams());
}

void in_stream_order(const std::function<void()>& work) { streams().is_busy() ? streams().queue(work) : work(); }

std::string new_meeting_place() {
  std::string pattern = fs::absolute("mock-XXXXXX");
  return ::mkdtemp(pattern.data());
}

std::unique_ptr<backend::Communicator> meet(const std::string& place, int rank, int size) {
  return std::make_unique<FileCommunicator>(place, rank, size);
}

}  // namespace drover::mock
