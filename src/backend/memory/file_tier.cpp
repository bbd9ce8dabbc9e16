// The lower tier on disk. It reads and writes in place of mapping, since mapped pages would count as the process's.
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "backend/memory/extents.h"
#include "backend/memory/offload_tier.h"
#include "base/disk.h"

namespace drover::backend {
namespace {

// Runs jobs in order on one thread.
class Courier {
 public:
  std::future<void> start(std::function<void()> job) {
    const std::scoped_lock lock(mutex_);
    jobs_.emplace_back(std::move(job));
    changed_.notify_one();
    return jobs_.back().get_future();
  }

 private:
  void serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return !jobs_.empty(); })) {
      std::packaged_task<void()> job = std::move(jobs_.front());
      jobs_.pop_front();
      lock.unlock();
      job();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::packaged_task<void()>> jobs_;
  std::jthread thread_{[this](const std::stop_token& stop) { serve(stop); }};
};

class FileTier final : public OffloadTier {
 public:
  FileTier(const fs::path& folder, int64_t expected_bytes) : file_(WritableFile::nameless_in(folder)) {
    file_.reserve(expected_bytes);
  }

  std::unique_ptr<OffloadStorage> reserve(int64_t bytes) override {
    return std::make_unique<FileStorage>(*this, bytes);
  }

 private:
  class FileStorage final : public OffloadStorage {
   public:
    FileStorage(FileTier& tier, int64_t bytes) : tier_(tier), start_(tier.extents_.take(std::max<int64_t>(bytes, 1))) {}
    FileStorage(const FileStorage&) = delete;
    FileStorage& operator=(const FileStorage&) = delete;
    ~FileStorage() override { tier_.extents_.give_back(start_); }

    std::future<void> read(int64_t offset, const at::Tensor& into) override {
      return start(&WritableFile::read, offset, into);
    }
    std::future<void> write(int64_t offset, const at::Tensor& from) override {
      return start(&WritableFile::write, offset, from);
    }

   private:
    template <typename Move>
    std::future<void> start(Move move, int64_t offset, const at::Tensor& tensor) {
      TORCH_CHECK(tensor.is_contiguous(), "the offload file was given strides ", tensor.strides());
      return tier_.courier_.start(
          std::bind_front(move, &tier_.file_, start_ + offset, tensor.data_ptr(), tensor.nbytes()));
    }

    FileTier& tier_;
    size_t start_;
  };

  WritableFile file_;
  Extents extents_;
  Courier courier_;
};

}  // namespace

std::unique_ptr<OffloadTier> make_file_tier(const fs::path& folder, int64_t expected_bytes) {
  return std::make_unique<FileTier>(folder, expected_bytes);
}

}  // namespace drover::backend
