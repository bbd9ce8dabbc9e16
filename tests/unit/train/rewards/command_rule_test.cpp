#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "base/json.h"
#include "base/progress.h"
#include "support/scratch.h"
#include "train/rewards/rules.h"

namespace drover::train {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using testing::ScratchFolder;

constexpr std::string_view record =
    R"({"prompt": [{"role": "user"}], "fields": {"id": 5, "prompt": 1, "completion": 2}})";
const std::string longer_than_a_pipe(200'000, 'x');

std::unique_ptr<RewardRule> start(const std::vector<std::string>& command, double timeout = 20) {
  return make_reward_rule(
      {.place = {"run.yaml", 7}, .kind = config::RewardConfig::Kind::command, .command = command, .timeout = timeout});
}

std::unique_ptr<RewardRule> shell(const std::string& script, const std::string& argument = "") {
  return start({"sh", "-c", script, "sh", argument});
}

std::optional<double> ask(RewardRule& rule, std::string_view completion = "Hi.") {
  return rule.score({record, completion, {"rows.jsonl", 3}});
}

std::string failure(RewardRule& rule, std::string_view completion = "Hi.") {
  try {
    ask(rule, completion);
  } catch (const RunError& error) {
    EXPECT_THAT(error.what(), AllOf(HasSubstr("`sh -c"), HasSubstr("run.yaml:7"), HasSubstr("rows.jsonl:3")));
    return error.what();
  }
  return "no failure";
}

bool comes_true(const auto& condition) {
  for (const Stopwatch clock; clock.seconds() < 10; std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    if (condition()) return true;
  }
  return false;
}

bool is_dead(pid_t process) {
  std::string id, name, state;
  std::ifstream("/proc/" + std::to_string(process) + "/stat") >> id >> name >> state;
  return state.empty() || state == "Z";
}

TEST(CommandRule, KeepsOneChildForAllAnswers) {
  const auto rule = shell(R"(for answer in 1 ' -2.5e-1\r' null .5; do read -r line; printf "$answer\n"; done)");
  EXPECT_EQ(ask(*rule), 1);
  EXPECT_EQ(ask(*rule, ""), -0.25);
  EXPECT_EQ(ask(*rule, longer_than_a_pipe), std::nullopt);
  EXPECT_EQ(ask(*rule), 0.5);
}

TEST(CommandRule, SendsTheRowAndKeepsArgumentsAsText) {
  const ScratchFolder folder;
  const fs::path copy = folder.path() / "$HOME; *.json";
  EXPECT_EQ(ask(*shell(R"(head -n 1 > "$1"; echo 1)", copy), "\"é\"\n\xFF"), 1);
  const Json request = read_json_object(copy);
  EXPECT_EQ(request.size(), 3);
  EXPECT_EQ(request.at("id"), 5);
  EXPECT_EQ(request.at("prompt").dump(), R"([{"role":"user"}])");
  EXPECT_EQ(request.at("completion"), "\"é\"\n\uFFFD");
}

TEST(CommandRule, RejectsAProgramThatCannotStart) {
  const ScratchFolder folder;
  EXPECT_THAT(testing::input_error([&] { start({folder.path() / "absent"}); }),
              AllOf(HasSubstr("run.yaml:7: "), HasSubstr("absent` cannot be started (No such file")));
  EXPECT_THAT(testing::input_error([&] { start({folder.write("plain", "")}); }), HasSubstr("Permission denied"));
}

TEST(CommandRule, SaysHowTheChildEnded) {
  EXPECT_THAT(failure(*shell("exit 3"), longer_than_a_pipe), HasSubstr("exited with the status 3"));
  EXPECT_THAT(failure(*shell("read -r line; kill -KILL $$")), HasSubstr("killed by signal 9"));
  EXPECT_THAT(failure(*shell("sleep 30 & exit 4")), HasSubstr("exited with the status 4"));
  EXPECT_THAT(failure(*shell("exec sleep 30 >&-")), HasSubstr("closed its standard output"));
}

TEST(CommandRule, TimesOut) {
  EXPECT_THAT(failure(*start({"sh", "-c", "read -r line; printf 1; sleep 30"}, 0.5)),
              AllOf(HasSubstr("did not answer within 0.5 s"), HasSubstr("flush"), HasSubstr("`timeout`")));
  EXPECT_THAT(failure(*start({"sh", "-c", "sleep 30"}, 0.05), longer_than_a_pipe), HasSubstr("did not read its input"));
}

TEST(CommandRule, RejectsNonsense) {
  const auto printing = [](const std::string& output) { return failure(*shell(R"(read -r x; printf "$1")", output)); };
  for (const std::string word : {"NaN", "inf", "1e999", "None", "true", "1 2", ""}) {
    EXPECT_THAT(printing(word + "\n"), HasSubstr("answered \"" + word + "\", which is neither"));
  }
  EXPECT_THAT(printing("\x1b[31m\n"), HasSubstr(R"("\x1b[31m")"));
  EXPECT_THAT(printing("1\n2\n"), HasSubstr(R"(more lines than it was asked for: "1\n2\n")"));
  EXPECT_THAT(failure(*shell("echo 1; sleep 30")), HasSubstr("more lines"));
  const std::string echoed = failure(*shell("cat"), longer_than_a_pipe);
  EXPECT_THAT(echoed, HasSubstr("a line of over 4096 bytes"));
  EXPECT_LT(echoed.size(), 400);
}

TEST(CommandRule, NeverTakesALateLineForTheNextAnswer) {
  const ScratchFolder folder;
  const auto rule = shell(R"(cd "$1"; read -r x; echo 1; until [ -e go ]; do sleep 0.01; done
                             echo 2; : > printed; while read -r x; do echo 3; done)",
                          folder.path());
  EXPECT_EQ(ask(*rule), 1);
  folder.write("go", "");
  ASSERT_TRUE(comes_true([&] { return fs::exists(folder.path() / "printed"); }));
  EXPECT_THAT(failure(*rule), HasSubstr("more lines"));
  EXPECT_THAT(failure(*rule), HasSubstr("more lines"));
}

TEST(CommandRule, GivesTheChildItsOwnGroupAndNoDescriptor) {
  const int inheritable = ::fcntl(STDERR_FILENO, F_DUPFD, 50);
  const auto rule =
      shell(R"(read -r x; echo $$; read -r x; [ -e /proc/$$/fd/$1 ]; echo $?)", std::to_string(inheritable));
  ::close(inheritable);
  const auto child = static_cast<pid_t>(*ask(*rule));
  EXPECT_EQ(::getpgid(child), child);
  EXPECT_EQ(ask(*rule), 1);
}

TEST(CommandRule, ResetsTheChildsSignals) {
  sigset_t blocked, before;
  ::sigemptyset(&blocked);
  ::sigaddset(&blocked, SIGTERM);
  ::pthread_sigmask(SIG_BLOCK, &blocked, &before);
  const auto handler = std::signal(SIGTERM, SIG_IGN);
  const auto rule = shell("read -r x; kill -TERM $$; echo 1");
  std::signal(SIGTERM, handler);
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  EXPECT_THAT(failure(*rule), HasSubstr("killed by signal 15"));
}

TEST(CommandRule, GoesOnThroughSignals) {
  struct sigaction action{}, before{};
  action.sa_handler = [](int) {};
  ::sigaction(SIGALRM, &action, &before);
  const itimerval often = {{0, 1000}, {0, 1000}}, never{};
  ::setitimer(ITIMER_REAL, &often, nullptr);
  EXPECT_EQ(ask(*shell("sleep 0.05; read -r x; echo 1"), longer_than_a_pipe), 1);
  ::setitimer(ITIMER_REAL, &never, nullptr);
  ::sigaction(SIGALRM, &before, nullptr);
}

TEST(CommandRule, LetsTheChildFinishAndThenKillsItsGroup) {
  const ScratchFolder folder;
  auto rule = shell(R"(sleep 30 & read -r x; echo $!; read -r x; : > "$1"; wait)", folder.path() / "finished");
  const auto grandchild = static_cast<pid_t>(*ask(*rule));
  rule.reset();
  EXPECT_TRUE(fs::exists(folder.path() / "finished"));
  EXPECT_TRUE(comes_true([&] { return is_dead(grandchild); }));
  EXPECT_EQ(::waitpid(-1, nullptr, WNOHANG), -1);
}

}  // namespace
}  // namespace drover::train
