// Decodes images on other threads, ahead of their use and in bounded memory.
#pragma once

#include <condition_variable>
#include <future>
#include <map>
#include <mutex>
#include <thread>

#include "data/images/processor.h"

namespace drover::data {

// False if its file is gone, or has another size than it had. It reads no file.
bool is_file_in_place(const Image& image);
std::string describe_loss(const Image& image);  // For an error.

// One thread calls it.
class ImageLoader {
 public:
  static constexpr int64_t threads = 2;
  static constexpr int64_t most_ready_bytes = int64_t{64} << 20;  // A thread starts no image beyond them.

  explicit ImageLoader(ImageProcessor processor) : processor_(std::move(processor)) {}
  ImageLoader(const ImageLoader&) = delete;
  ImageLoader& operator=(const ImageLoader&) = delete;
  ~ImageLoader();

  const ImageProcessor& processor() const { return processor_; }

  // Each replaces its last list, and the second makes that one the first's. The bytes that an image points to must
  // stay while it is in a list.
  void expect_now(std::vector<Image> images);
  void expect_next(std::vector<Image> images);

  // As ImageProcessor::patches. If no thread has started on it, the caller's does the work. Throws InputError if its
  // file has changed.
  std::vector<uint8_t> take(const Image& image);

 private:
  struct Started {
    std::future<std::vector<uint8_t>> patches;
    int64_t bytes = 0;
  };

  std::vector<uint8_t> load(const Image& image) const;
  void work();
  // These need the lock.
  const Image* next_to_start() const;
  void drop_unexpected();

  ImageProcessor processor_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Image> now_, next_;
  std::map<std::string, Started> started_;  // By key.
  bool is_ending_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace drover::data
