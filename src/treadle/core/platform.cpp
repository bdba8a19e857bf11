#include <treadle/core/platform.hpp>

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <pwd.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <set>
#include <system_error>
#include <thread>
#include <tuple>
#include <utility>

#include <treadle/core/check.hpp>
#include <treadle/core/process.hpp>
#include <treadle/core/shared_library.hpp>

namespace treadle::platform {
namespace {

constexpr size_t kHugePageBytes = size_t{2} << 20;

[[noreturn]] void fail_on(std::string_view action, const std::filesystem::path& file) {
  const std::string reason = std::generic_category().message(errno);
  fail("cannot {} {}: {}", action, file.string(), reason);
}

class Descriptor {
 public:
  Descriptor(const std::filesystem::path& file, int flags)
      : value_(open(file.c_str(), flags | O_CLOEXEC, 0666)) {
    if (value_ < 0) fail_on("open", file);
  }
  ~Descriptor() {
    if (value_ >= 0) close(value_);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int get() const { return value_; }
  int release() { return std::exchange(value_, -1); }

 private:
  int value_;
};

/// Reads "<field> <n> kB" from a file under /proc.
int64_t proc_bytes(const char* file, std::string_view field) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(field)) return std::stoll(line.substr(field.size())) * 1024;
  }
  fail("{} has no {} line", file, field);
}

std::atomic<bool> interrupted = false;
void (*earlier_interrupt_handler)(int) = SIG_DFL;

std::atomic<int> noted_signal = 0;
struct sigaction earlier_on_interrupt, earlier_on_terminate;

void note_signal(int signal, int flags, struct sigaction& earlier) {
  struct sigaction action{};
  action.sa_flags = SA_RESTART | flags;
  action.sa_handler = [](int received) { noted_signal = received; };
  sigaction(signal, nullptr, &earlier);
  if (earlier.sa_handler != SIG_IGN) sigaction(signal, &action, nullptr);  // as in a job in the background
}

constexpr int kSignalsThatTakeTheTerminal[] = {SIGTSTP, SIGTERM, SIGQUIT, SIGPIPE};
termios usual_terminal;

/// Safe in a signal handler.
void set_raw(bool raw) {
  termios mode = usual_terminal;
  if (raw) {
    mode.c_lflag &= ~(ICANON | ECHO | IEXTEN);
    mode.c_iflag &= ~ICRNL;
    mode.c_cc[VMIN] = 1;
    mode.c_cc[VTIME] = 0;
  }
  tcsetattr(STDIN_FILENO, TCSANOW, &mode);
  const std::string_view paste_marks = raw ? "\x1b[?2004h" : "\x1b[?2004l";
  std::ignore = write(STDERR_FILENO, paste_marks.data(), paste_marks.size());
}

void give_up_terminal_on(int signal) {
  struct sigaction action{};
  action.sa_flags = SA_RESETHAND | SA_NODEFER | SA_RESTART;
  action.sa_handler = [](int received) {
    set_raw(false);
    raise(received);  // returns only when a suspended process goes on
    give_up_terminal_on(received);
    set_raw(true);
  };
  sigaction(signal, &action, nullptr);
}

}  // namespace

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::filesystem::path home_directory() {
  if (const auto home = environment("HOME")) return *home;
  const passwd* user = getpwuid(getuid());
  TREADLE_CHECK(user != nullptr, "this user has no home folder; set HOME");
  return user->pw_dir;
}

std::tm local_time() {
  const std::time_t now = std::time(nullptr);
  std::tm fields{};
  localtime_r(&now, &fields);
  return fields;
}

bool stdin_is_terminal() { return isatty(STDIN_FILENO) == 1; }
bool stdout_is_terminal() { return isatty(STDOUT_FILENO) == 1; }
bool stderr_is_terminal() { return isatty(STDERR_FILENO) == 1; }

TerminalSize terminal_size() {
  winsize size{};
  if (ioctl(STDIN_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0 || size.ws_row == 0) return {80, 24};
  return {size.ws_col, size.ws_row};
}

InterruptCatcher::InterruptCatcher() {
  interrupted = false;
  earlier_interrupt_handler = std::signal(SIGINT, [](int) { interrupted = true; });
}
InterruptCatcher::~InterruptCatcher() { std::signal(SIGINT, earlier_interrupt_handler); }
bool InterruptCatcher::take() { return interrupted.exchange(false); }

StopSignals::StopSignals() {
  noted_signal = 0;
  note_signal(SIGINT, SA_RESETHAND, earlier_on_interrupt);
  note_signal(SIGTERM, 0, earlier_on_terminate);
}

StopSignals::~StopSignals() {
  sigaction(SIGINT, &earlier_on_interrupt, nullptr);
  sigaction(SIGTERM, &earlier_on_terminate, nullptr);
}

bool StopSignals::arrived() { return noted_signal != 0; }

void StopSignals::pass_on() {
  if (const int signal = noted_signal.exchange(0)) raise(signal);
}

RawTerminal::RawTerminal() {
  if (tcgetattr(STDIN_FILENO, &usual_terminal) != 0) fail_on("use", "the terminal");
  for (const int signal : kSignalsThatTakeTheTerminal) give_up_terminal_on(signal);
  set_raw(true);
}

RawTerminal::~RawTerminal() {
  for (const int signal : kSignalsThatTakeTheTerminal) std::signal(signal, SIG_DFL);
  set_raw(false);
}

std::optional<std::string> RawTerminal::read(int milliseconds) {
  pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
  if (poll(&input, 1, milliseconds) <= 0) return "";
  char bytes[4096];
  const ssize_t count = ::read(STDIN_FILENO, bytes, sizeof bytes);
  return count > 0 ? std::optional(std::string(bytes, count)) : std::nullopt;
}

void ignore_broken_pipes() { std::signal(SIGPIPE, SIG_IGN); }

int allowed_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
    return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
  }
  // Hardware threads of one core share its vector units, and name the same list of siblings.
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    std::string siblings = std::to_string(cpu);
    std::ifstream(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)) >>
        siblings;
    cores.insert(siblings);
  }
  return static_cast<int>(cores.size());
}

int64_t available_memory() { return proc_bytes("/proc/meminfo", "MemAvailable:"); }

int64_t peak_resident_bytes() { return proc_bytes("/proc/self/status", "VmHWM:"); }

void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  pthread_atfork(before, in_parent, in_child);
}

void* allocate_pages(size_t bytes) {
  // Huge pages need an aligned address: map extra, then trim both ends.
  void* mapped =
      mmap(nullptr, bytes + kHugePageBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const size_t lead = -reinterpret_cast<uintptr_t>(mapped) % kHugePageBytes;
  char* pages = static_cast<char*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(pages + bytes, kHugePageBytes - lead);
  madvise(pages, bytes, MADV_HUGEPAGE);
  return pages;
}

void free_pages(void* pages, size_t bytes) { munmap(pages, bytes); }

void sync_to_disk(const std::filesystem::path& file) {
  if (fsync(Descriptor(file, O_RDONLY).get()) != 0) fail_on("write", file);
}

void* find_function(const std::string& library, const char* name) {
  void* handle = dlopen(library.c_str(), RTLD_NOW);
  return handle != nullptr ? dlsym(handle, name) : nullptr;
}

MappedFile::MappedFile(const std::filesystem::path& file) {
  const Descriptor descriptor(file, O_RDONLY | O_NONBLOCK);  // a pipe must not block the open
  struct stat status{};
  if (fstat(descriptor.get(), &status) != 0) fail_on("read", file);
  TREADLE_CHECK(S_ISREG(status.st_mode), "{} is not a regular file", file.string());
  if (status.st_size == 0) return;
  void* mapped =
      mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor.get(), 0);
  if (mapped == MAP_FAILED) fail_on("map", file);
  data_ = static_cast<char*>(mapped);
  size_ = status.st_size;
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) munmap(data_, size_);
}

void MappedFile::drop_resident_pages() const {
  if (data_ != nullptr) madvise(data_, size_, MADV_DONTNEED);
}

FileLock::FileLock(const std::filesystem::path& file) {
  Descriptor descriptor(file, O_RDWR | O_CREAT);
  while (flock(descriptor.get(), LOCK_EX) != 0) {
    if (errno != EINTR) fail_on("lock", file);
  }
  descriptor_ = descriptor.release();
}

FileLock::~FileLock() { close(descriptor_); }

std::shared_ptr<const void> try_lock_folder(const std::filesystem::path& folder) {
  auto descriptor = std::make_shared<Descriptor>(folder, O_RDONLY);
  // Other failures mean a file system without locks, which is no reason to stop.
  const bool is_taken = flock(descriptor->get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  return is_taken ? nullptr : descriptor;
}

}  // namespace treadle::platform
