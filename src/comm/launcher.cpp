#include "comm/launcher.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <random>
#include <span>
#include <thread>
#include <utility>

#include "base/child_process.h"
#include "base/files.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/stop_signals.h"
#include "comm/host_transport.h"
#include "comm/launcher_link.h"

namespace drover::comm {
namespace {

std::span<RankStatus> map_statuses(int file, int64_t count) {
  void* memory = ::mmap(nullptr, count * sizeof(RankStatus), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) throw RunError(fmt::format("The ranks cannot share memory ({}).", std::strerror(errno)));
  return {static_cast<RankStatus*>(memory), static_cast<size_t>(count)};
}

sigset_t stop_signal_set() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int signal : stop_signals()) ::sigaddset(&signals, signal);
  return signals;
}

// It inherits the stop signals blocked, so that one sent to every process does not make it kill the ranks. It ends when
// they do. What it prints goes to `output`.
pid_t start_mpirun(int64_t ranks, const std::vector<std::string>& arguments, const std::string& link, int output) {
  std::vector<std::string> words = {mpirun_path(),
                                    "--allow-run-as-root",
                                    "--host",
                                    fmt::format("localhost:{}", ranks),
                                    "--map-by",
                                    ":OVERSUBSCRIBE",
                                    "--bind-to",
                                    "none",
                                    "-n",
                                    std::to_string(ranks),
                                    fs::read_symlink("/proc/self/exe")};
  // mpirun would take a colon, or a flag of its own, among the arguments for itself.
  for (size_t index = 0; index < arguments.size(); ++index) {
    ::setenv(fmt::format("DROVER_ARGUMENT_{}", index).c_str(), arguments[index].c_str(), 1);
  }
  ::setenv(link_variable, link.c_str(), 1);
  // Within a Slurm job, mpirun would otherwise hold these ranks to the job's tasks.
  ::unsetenv("SLURM_JOBID");
  ::unsetenv("SLURM_JOB_ID");
  ::setenv("HOME", ".", 0);  // Open MPI does not start without one.
  // One host needs only shared memory, and looking for networks takes time.
  ::setenv("OMPI_MCA_pml", "ob1", 0);
  ::setenv("OMPI_MCA_btl", "self,sm", 0);
  const std::vector<char*> pointers = c_strings(words);

  const pid_t child = ::fork();
  if (child < 0) throw RunError(fmt::format("mpirun cannot be started ({}).", std::strerror(errno)));
  if (child > 0) return child;
  ::setpgid(0, 0);
  ::dup2(::open("/dev/null", O_RDONLY), STDIN_FILENO);
  ::dup2(output, STDOUT_FILENO);
  ::dup2(output, STDERR_FILENO);
  ::execv(pointers.front(), pointers.data());
  std::perror(pointers.front());
  ::_exit(127);
}

class Launcher {
 public:
  Launcher(int64_t ranks, const std::vector<std::string>& arguments)
      : status_file_(::memfd_create("ranks", MFD_CLOEXEC)), mpirun_output_(::memfd_create("mpirun", MFD_CLOEXEC)) {
    if (::ftruncate(status_file_, static_cast<off_t>(ranks * sizeof(RankStatus))) != 0)
      throw RunError("Out of memory.");
    statuses_ = map_statuses(status_file_, ranks);
    std::ranges::fill(statuses_, RankStatus());
    const sigset_t signals = stop_signal_set();
    ::sigprocmask(SIG_BLOCK, &signals, nullptr);
    signals_ = ::signalfd(-1, &signals, SFD_CLOEXEC);
    const std::string link = fmt::format("drover-{}-{:08x}", ::getpid(), std::random_device()());
    listener_ = listen_for_ranks(link);
    mpirun_ = start_mpirun(ranks, arguments, link, mpirun_output_);
    std::signal(SIGPIPE, SIG_IGN);
  }

  int run() {
    std::optional<int> code;
    while (!code) code = wait_for_news();
    end_job();
    return *code;
  }

 private:
  std::optional<int> wait_for_news() {
    std::vector<pollfd> watched = {{signals_, POLLIN}, {listener_, POLLIN}};
    for (const LinkedRank& rank : living_) watched.push_back({rank.socket, POLLIN});
    constexpr int milliseconds = 200;
    ::poll(watched.data(), watched.size(), milliseconds);
    if (watched[0].revents != 0) return relay_signal();
    for (size_t index = 0; index < living_.size(); ++index) {
      if (watched[index + 2].revents != 0) return on_rank_ended(index);
    }
    if (watched[1].revents != 0) {
      if (const auto rank = accept_rank(listener_, {STDOUT_FILENO, STDERR_FILENO, status_file_})) {
        living_.push_back(*rank);
        ++attached_;
      }
    } else if (mpirun_has_ended(0) && (attached_ < std::ssize(statuses_) || *mpirun_code_ != 0)) {
      log_error(fmt::format("mpirun ended with the code {}, and said:\n{}", *mpirun_code_, mpirun_said()));
      return 1;
    }
    return std::nullopt;
  }

  std::optional<int> relay_signal() {
    signalfd_siginfo info{};
    if (::read(signals_, &info, sizeof info) != sizeof info) return std::nullopt;
    const int signal = static_cast<int>(info.ssi_signo);
    if (attached_ < std::ssize(statuses_) || (signal == SIGINT && std::exchange(was_interrupted_, true)))
      return 128 + signal;
    if (relayed_ != 0) return std::nullopt;
    relayed_ = signal;
    if (statuses_.front().step > 0) announce_stop(signal);
    for (const LinkedRank& rank : living_) ::kill(rank.process, signal);
    return std::nullopt;
  }

  std::optional<int> on_rank_ended(size_t index) {
    const int64_t rank = living_[index].rank;
    living_.erase(living_.begin() + static_cast<int64_t>(index));
    const RankStatus status = statuses_[rank];
    if (status.exit_code == 0) return living_.empty() ? std::optional(0) : std::nullopt;
    if (status.exit_code > 0) return status.exit_code;

    // mpirun exits as the first rank that it lost.
    constexpr double patience = 10;
    const int code = mpirun_has_ended(patience) ? *mpirun_code_ : 1;
    const int signal = code - 128;
    if (signal > 0 && signal == relayed_) return code;
    const std::string fate = signal > 0 ? fmt::format("was killed by signal {} ({})", signal, ::strsignal(signal))
                                        : fmt::format("ended with the code {}", code);
    log_error(fmt::format("Rank {} {} {}.{}", rank, fate, status.where(),
                          signal == SIGKILL ? " " + status.memory_hint() : ""));
    const sigset_t stops = stop_signal_set();
    return signal > 0 && ::sigismember(&stops, signal) == 1 ? code : 1;
  }

  bool mpirun_has_ended(double patience) {
    for (const Stopwatch clock; !mpirun_code_; std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
      if (int status = 0; ::waitpid(mpirun_, &status, WNOHANG) == mpirun_) {
        mpirun_code_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
      } else if (clock.seconds() >= patience) {
        return false;
      }
    }
    return true;
  }

  std::string mpirun_said() const {
    std::string text(size_t{1} << 14, 0);
    text.resize(std::max<ssize_t>(0, ::pread(mpirun_output_, text.data(), text.size(), 0)));
    return text;
  }

  // mpirun is given time to remove its files.
  void end_job() {
    ::close(listener_);
    for (const LinkedRank& rank : living_) {
      if (pollfd link{rank.socket, POLLIN}; ::poll(&link, 1, 0) == 0) ::kill(rank.process, SIGKILL);
    }
    constexpr double patience = 5;
    if (!mpirun_has_ended(patience)) ::kill(mpirun_, SIGKILL);
  }

  int status_file_;
  int mpirun_output_;
  std::span<RankStatus> statuses_;
  int signals_ = -1;
  int listener_ = -1;
  pid_t mpirun_ = 0;
  std::optional<int> mpirun_code_;
  std::vector<LinkedRank> living_;
  int64_t attached_ = 0;
  int relayed_ = 0;
  bool was_interrupted_ = false;
};

}  // namespace

int launch_ranks(int64_t ranks, const std::vector<std::string>& arguments) { return Launcher(ranks, arguments).run(); }

std::optional<std::vector<std::string>> arguments_from_launcher() {
  if (std::getenv(link_variable) == nullptr) return std::nullopt;
  std::vector<std::string> arguments;
  while (const char* next = std::getenv(fmt::format("DROVER_ARGUMENT_{}", arguments.size()).c_str()))
    arguments.emplace_back(next);
  return arguments;
}

RankStatus* attach_to_launcher(int64_t rank) {
  const char* link = std::getenv(link_variable);
  if (link == nullptr) return nullptr;
  const auto [output, errors, statuses] = connect_to_launcher(link, rank);
  ::dup2(output, STDOUT_FILENO);
  ::dup2(errors, STDERR_FILENO);
  RankStatus* status = &map_statuses(statuses, rank + 1).back();
  for (const int file : {output, errors, statuses}) ::close(file);
  return status;
}

}  // namespace drover::comm
